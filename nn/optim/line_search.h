#pragma once

#include <spool/tensor.h>

#include "core/function_ref.h"

namespace spool::detail {

/// A point on a line through the space of the weights.
struct LinePoint {
  double length;
  double loss;
  double slope;
  Tensor weights;
  Tensor gradient;
};

/// Looks for a point that meets the strong Wolfe conditions (Nocedal and Wright, Numerical
/// Optimization, section 3.5), with PyTorch's constants and safeguards. It tries `length` first,
/// and does not tell apart lengths within `resolution`. Failing that it gives the lowest that it
/// saw, which may be `start`. `start` has length 0 and a negative slope.
LinePoint search_line(const LinePoint& start, double length, double resolution,
                      FunctionRef<LinePoint(double length)> probe);

}  // namespace spool::detail
