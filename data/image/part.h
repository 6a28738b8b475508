#pragma once

#include <spool/tensor.h>

#include <functional>

namespace spool::detail {

struct Box {
  int64_t top = 0;
  int64_t left = 0;
  int64_t height = 0;
  int64_t width = 0;
};

using PickPart = std::function<Box(const Box& whole)>;

/// As load_image, with the part that `pick` chose. Pixels outside that may have any value.
std::pair<Tensor, Box> load_image_part(const std::string& path, const PickPart& pick);

}  // namespace spool::detail
