// What the augmentations share.
#pragma once

#include <spool/augment.h>

#include "core/fail.h"
#include "data/image/part.h"

namespace spool::detail {

/// The whole of a picture. Throws if it is none.
inline Box box_of(const char* op, const Tensor& image) {
  if ((image.rank() != 2 && image.rank() != 3) || image.numel() == 0) {
    fail(op, "it takes one picture, [H,W,C] or [H,W], and not {}", image.shape());
  }
  return {0, 0, image.dim(0), image.dim(1)};
}

/// In [0, 1).
inline std::vector<double> draw_chances(const Generator& random, int64_t count) {
  return random.uniform({count}, 0, 1, {.dtype = DType::f64}).to_vector<double>();
}

/// A part of a u8 picture on the CPU at another size, as the float ops would give it, rounded once.
Tensor resize_bytes(const Tensor& image, const Box& part, int64_t height, int64_t width,
                    Interpolation interpolation);

}  // namespace spool::detail
