#pragma once

#include <span>

#include "core/elements.h"

namespace spool::kernels {

/// PyTorch's arithmetic, with g = gradient + l2 * p. `decay` * p joins the step, since 1 - `decay`
/// may round to 1. A step whose divisor is 0 is 0. Where `second` is too large or too small for the
/// dtype, the element holds its square root, negated.
enum class UpdateRule : uint8_t {
  /// first = momentum * first + g; p -= rate * (nesterov ? g + momentum * first : first).
  /// `first` is null without momentum, and `second` always is.
  sgd,
  /// first += (1 - momentum) * (g - first); second = smoothing * second + (1 - smoothing) * g * g;
  /// p -= rate * first / (sqrt(second) * root_scale + eps). `rate` includes the bias correction.
  adam,
  /// second as for adam; step = g / (sqrt(second) + eps); first = momentum * first + step;
  /// p -= rate * first. `first` is null without momentum.
  rmsprop,
  /// TensorFlow's: second as for adam; step = rate * g / sqrt(second + eps);
  /// first = momentum * first + step; p -= first. `first` is null without momentum.
  rmsprop_tf,
  /// A moving average a = p - first of the values in `gradient`: a -= rate * (a - gradient), or
  /// a = gradient where that difference is not finite. `first` is the error of rounding a to p.
  average,
};

/// One parameter's share of an optimiser step. The moments are updated in place.
struct UpdateItem {
  int64_t count;
  const void* gradient;
  const void* parameter;
  void* updated;  ///< May be `parameter`.
  void* first;
  void* second;
  double rate;
  double decay = 0;
  double l2 = 0;
  double root_scale = 1;
};

/// Updates many f32 or f64 parameters in one pass. `items` is host memory. While the device has an
/// IndexFault to report, parameters and moments keep their values.
struct Update {
  UpdateRule rule;
  DType dtype;
  std::span<const UpdateItem> items;
  double momentum = 0;
  double smoothing = 0;
  double eps = 0;
  bool nesterov = false;
};

}  // namespace spool::kernels
