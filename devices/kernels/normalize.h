// Batch norm, in f32 and f64. `extents.length` counts channels, so channels-last has inner 1.
#pragma once

#include "devices/kernels/walk.h"

namespace spool::kernels {

/// Each channel's mean, biased variance and sqrt(variance + eps). They are accurate for long sums,
/// far from zero and at any scale, so the deviation is right even where the variance overflows.
struct Moments {
  DType dtype;
  AxisExtents extents;
  double eps;
  const void* x;
  void* mean;
  void* variance;
  void* deviation;
};

/// y = (x - mean) * (scale / deviation) + bias, then relu if asked. `y` may be `x`.
struct Normalize {
  DType dtype;
  AxisExtents extents;
  double eps;
  bool relu;
  /// Whether `spread` is the deviation itself. Otherwise that is sqrt(spread + eps).
  bool has_deviation;
  const void* x;
  const void* mean;
  const void* spread;
  const void* scale;
  const void* bias;
  void* y;
  /// If not 0, y is a band of a channels-last tensor with this many channels. For the CPU.
  int64_t wider_channels = 0;
};

/// The gradients of `forward`. Its `y` is null: relu's mask is recomputed from x, by the same
/// arithmetic, which saves a pass over memory. A dy of 0 sends back 0, whatever x holds.
struct NormalizeGrad {
  Normalize forward;
  bool batch_statistics;  ///< Whether mean and spread are x's own, and so pass gradient to it.
  const void* dy;
  void* dx;  ///< Null if not wanted. May be `dy`.
  void* dscale;
  void* dbias;
  /// If not 0, x is a part of a batch with this many elements in each channel. dscale and dbias are
  /// then the whole batch's, and are only read. For the CPU.
  int64_t summed_over = 0;
};

/// updated = keep * running + weight * batch, for the mean and then the variance. If any result is
/// not finite, or the device has an IndexFault to report, both are copies of `running`.
struct RunningMoments {
  DType dtype;
  int64_t channels;
  double keep;
  std::array<double, 2> weights;
  std::array<const void*, 2> running;
  std::array<const void*, 2> batch;
  std::array<void*, 2> updated;
};

}  // namespace spool::kernels
