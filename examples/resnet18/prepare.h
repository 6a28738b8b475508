#pragma once

#include <spool/data.h>

namespace resnet18 {

/// The net's input [224,224,3], as timm prepares it.
inline spool::Tensor prepare(const spool::Tensor& image) {
  return normalize_image(
      center_crop(resize_image(image, 235, {.interpolation = spool::Interpolation::bicubic}), 224));
}

}  // namespace resnet18
