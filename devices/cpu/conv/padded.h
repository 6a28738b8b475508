// Images with a margin of zeros, so that no window needs a bounds check.
#pragma once

#include <array>
#include <optional>

#include "core/memory/memory.h"
#include "devices/kernels/conv.h"

namespace spool::cpu::product {

/// One spatial axis of the images that a pass slides its window over, and how far it reads beyond.
struct PaddedAxis {
  int64_t before;
  int64_t extent;
  int64_t after;

  int64_t total() const { return before + extent + after; }
};

/// Those of dy for the input gradient, and of x otherwise.
std::array<PaddedAxis, 3> padded_axes(const kernels::Conv& conv);

/// The convolution's operand `a`, copied only if it needs a margin.
template <class T>
class PaddedImages {
 public:
  /// Unless it `may_copy`, it has no margin and no window may leave it.
  PaddedImages(const kernels::Conv& conv, bool may_copy);

  /// The first element of the first image proper.
  const T* origin() const { return origin_; }
  bool has_margin() const { return copy_.has_value(); }
  int64_t image_step() const { return image_step_; }
  int64_t step(int axis) const { return steps_[axis]; }

 private:
  std::optional<detail::Scratch<T>> copy_;
  const T* origin_;
  int64_t image_step_;
  std::array<int64_t, 3> steps_;
};

}  // namespace spool::cpu::product
