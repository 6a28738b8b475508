#include "data.h"

#include <spool/arrange.h>
#include <spool/idx.h>
#include <spool/math.h>
#include <spool/reduce.h>
#include <unistd.h>

#include <stdexcept>

namespace inception {
namespace {

using namespace spool;

// Downloads spell the name as "train-images-idx3-ubyte" or "train-images.idx3-ubyte".
std::string find_file(const std::string& folder, const std::string& name, int rank) {
  const std::string format = "idx" + std::to_string(rank) + "-ubyte";
  const std::string stem = folder + '/' + name;
  for (const std::string& ending : {'-' + format, '.' + format}) {
    for (const std::string& path : {stem + ending, stem + ending + ".gz"}) {
      if (access(path.c_str(), F_OK) == 0) return path;
    }
  }
  throw Error(stem + '-' + format, "there is no such file, plain or .gz");
}

Tensor load_bytes(const std::string& path, int rank) {
  Tensor bytes = load_idx(path);
  if (bytes.dtype() != DType::u8 || bytes.rank() != rank || bytes.numel() == 0) {
    throw Error(path, "it holds " + to_string(bytes.spec()) + ", but should hold u8 " +
                          (rank == 3 ? "images [count,height,width]" : "labels [count]"));
  }
  return bytes;
}

template <class T>
uint64_t checksum(std::span<const T> values, uint64_t sum) {
  for (const T value : values) sum = sum * 31 + value;
  return sum;
}

Data load_checked(const std::string& folder, const std::string& part) {
  const std::string images_path = find_file(folder, part + "-images", 3);
  const Tensor images = load_bytes(images_path, 3);
  const std::string path = find_file(folder, part + "-labels", 1);
  const Tensor labels = cast(load_bytes(path, 1), DType::i64);
  if (labels.dim(0) != images.dim(0)) {
    throw Error(path, "it has " + std::to_string(labels.dim(0)) + " labels for " +
                          std::to_string(images.dim(0)) + " images");
  }
  if (const auto highest = max(labels).item<int64_t>(); highest >= classes) {
    throw Error(path, "it has the label " + std::to_string(highest) + ", but they end at 9");
  }
  if (std::min(images.dim(1), images.dim(2)) < 7) {
    throw Error(images_path, "its images are " + to_string(images.spec()) +
                                 ", but the net needs at least 7 pixels a side");
  }
  return {unsqueeze(images, -1), labels,
          checksum(images.values<uint8_t>(), checksum(labels.values<int64_t>(), 0)), images_path,
          path};
}

}  // namespace

Data load_data(const std::string& folder, const std::string& part, Device device) {
  Data data{};
  try {
    data = load_checked(folder, part);
  } catch (const Error& error) {
    throw std::runtime_error(
        std::string(error.what()) +
        "\nGet the data with `sudo apt install --reinstall dataset-fashion-mnist`, or give --data "
        "a folder that holds the four files of github.com/zalandoresearch/fashion-mnist.");
  }
  data.images = to(data.images, device);
  data.labels = to(data.labels, device);
  return data;
}

Tensor standardize(const Tensor& images) { return (cast(images, DType::f32) - 73) / 90; }

}  // namespace inception
