#pragma once

#include "devices/kernels/walk.h"

namespace spool::kernels {

/// Output o lies at input position (o * step + start) / denominator, exactly.
struct PixelPositions {
  int64_t start = 0;
  int64_t step = 0;
  int64_t denominator = 1;

  SPOOL_HD int64_t numerator(int64_t o) const { return o * step + start; }
};

/// The inputs from `first` to `last`, both included.
struct InputRange {
  int64_t first;
  int64_t last;
};

/// Bin `o` of an adaptive pool.
SPOOL_HD inline InputRange adaptive_bin(int64_t o, int64_t inputs, int64_t outputs) {
  return {o * inputs / outputs, ((o + 1) * inputs - 1) / outputs};
}

enum class ResampleFn : uint8_t {
  linear,       ///< A triangle around each position.
  cubic,        ///< Keys' cubic around it.
  bin_average,  ///< The mean of each adaptive bin.
};

/// For `linear` and `cubic`.
struct ResampleFilter {
  PixelPositions positions;
  /// Widens the filter to the step between outputs, and leaves out what is beyond an edge.
  /// Otherwise the edge repeats.
  bool antialias = false;
  double cubic_coefficient = 0;
};

/// A linear map of one axis from `extents.length` to `output_length` elements, in f32 and f64. The
/// product of the two is below 2^60.
struct Resample {
  ResampleFn fn;
  DType dtype;
  AxisExtents extents;
  int64_t output_length;
  ResampleFilter filter;
  bool adjoint;  ///< The gradient: `from` is output-shaped and `to` input-shaped.
  const void* from;
  void* to;
};

/// An output is the weighted mean of its `inputs`. Neither end moves back from one output to the
/// next.
class ResampleMix {
 public:
  SPOOL_HD ResampleMix(const Resample& kernel, int64_t output)
      : kernel_(kernel), center_(kernel.filter.positions.numerator(output)) {
    const int64_t length = kernel.extents.length;
    if (kernel.fn == ResampleFn::bin_average) {
      inputs = adaptive_bin(output, length, kernel.output_length);
      return;
    }
    const int64_t pixel = kernel.filter.positions.denominator;
    const int64_t step = kernel.filter.positions.step;
    const int64_t unit = kernel.filter.antialias && step > pixel ? step : pixel;
    const int64_t radius = kernel.fn == ResampleFn::cubic ? 2 * unit : unit;
    const int64_t last = (center_ + radius - 1) / pixel;
    inputs = {center_ < radius ? 0 : (center_ - radius) / pixel + 1,
              last < length ? last : length - 1};
    per_unit_ = 1 / static_cast<double>(unit);
  }

  SPOOL_HD double weight(int64_t input) const {
    if (kernel_.fn == ResampleFn::bin_average) return 1;
    double total = filter_at(input);
    // A triangle that passes an edge has one input, whose weight does not matter.
    if (kernel_.fn == ResampleFn::linear || kernel_.filter.antialias) return total;
    if (input == 0) total += filter_at(-1) + filter_at(-2);
    if (input == kernel_.extents.length - 1) total += filter_at(input + 1) + filter_at(input + 2);
    return total;
  }

  SPOOL_HD double total_weight() const {
    double total = 0;
    for (int64_t input = inputs.first; input <= inputs.last; ++input) total += weight(input);
    return total;
  }

  InputRange inputs;

 private:
  SPOOL_HD double filter_at(int64_t input) const {
    const int64_t offset = input * kernel_.filter.positions.denominator - center_;
    const double d = static_cast<double>(offset < 0 ? -offset : offset) * per_unit_;
    if (kernel_.fn == ResampleFn::linear) return 1 - d;
    const double a = kernel_.filter.cubic_coefficient;
    if (d < 1) return (d - 1) * (((a + 2) * d - 1) * d - 1);
    return d < 2 ? a * (d - 1) * (d - 2) * (d - 2) : 0;
  }

  const Resample& kernel_;
  int64_t center_;  ///< Like the other lengths here, in the units of the positions' numerators.
  double per_unit_ = 0;
};

}  // namespace spool::kernels
