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

/// Whether the images outgrow the cache, and copying them would cost much beside their few
/// products.
bool is_dear_to_pad(const kernels::Conv& conv);

/// How a pass in bf16 rounds its images beforehand. A word holds two terms of one sum: two
/// channels, or in the filter gradient two images.
struct ImageRounding {
  /// How often the pass uses each element.
  double uses;
  /// How many images become one, which holds their words channel by channel.
  int64_t interleaved;

  /// Nothing if rounding each use is cheaper, or the terms do not pair up.
  static std::optional<ImageRounding> of(const kernels::Conv& conv);
};

/// The convolution's operand `a`, copied if it needs a margin or rounding. If that is dear, it has
/// no margin, and no window may leave it.
template <class T>
class PaddedImages {
 public:
  explicit PaddedImages(const kernels::Conv& conv);

  /// The first element of the first image proper.
  const T* origin() const { return origin_; }
  bool has_margin() const { return has_margin_; }
  /// If so, its steps count words.
  bool is_rounded() const { return rounding_.has_value(); }
  int64_t interleaved() const { return rounding_ ? rounding_->interleaved : 1; }
  int64_t image_step() const { return image_step_; }
  int64_t step(int axis) const { return steps_[axis]; }

 private:
  std::optional<detail::Scratch<T>> copy_;
  const T* origin_;
  std::optional<ImageRounding> rounding_;
  bool has_margin_ = false;
  int64_t image_step_;
  std::array<int64_t, 3> steps_;
};

}  // namespace spool::cpu::product
