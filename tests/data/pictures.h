#pragma once

#include <spool/data.h>

#include <filesystem>

#include "tests/nn/fixtures.h"

namespace spool::testing {

inline std::string image_fixture(const std::string& name) {
  return source_path("tests/data/image/fixtures/" + name);
}

inline Tensor noise(const Shape& shape, uint64_t seed = 0) {
  return random_tensor(shape, seed, DType::u8, 0, 256);
}

/// Returns `path`, whose folders it makes.
inline std::string with_folders(const std::string& path) {
  std::filesystem::create_directories(std::filesystem::path(path).parent_path());
  return path;
}

}  // namespace spool::testing
