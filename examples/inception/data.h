#pragma once

#include <spool/tensor.h>

namespace inception {

inline constexpr std::array class_names = {"T-shirt/top", "Trouser",   "Pullover", "Dress",
                                           "Coat",        "Sandal",    "Shirt",    "Sneaker",
                                           "Bag",         "Ankle boot"};
inline constexpr int64_t classes = class_names.size();

struct Data {
  spool::Tensor images;  ///< u8 [count, height, width, 1]
  spool::Tensor labels;  ///< i64 [count]
  uint64_t checksum;     ///< Tells one data set from another.
  std::string images_file;
  std::string labels_file;
};

/// Reads the "train" or the "t10k" part of Fashion-MNIST onto `device`.
Data load_data(const std::string& folder, const std::string& part, spool::Device device);

/// A batch of u8 images as f32, with a mean near 0 and a deviation near 1.
spool::Tensor standardize(const spool::Tensor& images);

}  // namespace inception
