// Softmax and its loss, in f32 and f64. A logit of -inf has probability 0. In the gradients, a
// product with a factor of 0 is 0, whatever its other factor.
#pragma once

#include "devices/kernels/walk.h"

namespace spool::kernels {

/// Along `extents.length`.
struct Softmax {
  DType dtype;
  AxisExtents extents;
  bool log;
  const void* x;
  void* y;
};

/// From softmax's result, dx = y * (dy - sum(y * dy)). With `log`, dx = dy - exp(y) * sum(dy).
/// `dx` may be `dy`.
struct SoftmaxGrad {
  DType dtype;
  AxisExtents extents;
  bool log;
  const void* y;
  const void* dy;
  void* dx;
};

/// Against the target (1 - smoothing) * onehot + smoothing / classes. A class whose target is 0
/// adds nothing to the loss, whatever its logit.
struct CrossEntropy {
  DType dtype;
  int64_t rows;
  int64_t classes;
  double smoothing;
  const void* logits;
  const int64_t* labels;
  /// Null for the forward pass, where y is [rows] of losses. Otherwise [rows] of cotangents, and y
  /// is [rows, classes] of dy * (softmax - target).
  const void* dy;
  void* y;
};

}  // namespace spool::kernels
