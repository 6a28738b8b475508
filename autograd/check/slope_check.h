// Judges one derivative: that of a weighted sum of the outputs, along a line.
#pragma once

#include <spool/gradient_check.h>

#include "autograd/check/finite_differences.h"
#include "core/elements.h"

namespace spool::detail {

/// All but `rtol` are in the units of the slope.
struct SlopeTolerance {
  double rtol;
  double atol;
  /// More steps are tried until the differences are this sure.
  double goal;
  /// If no step gets there, this will do for a pass.
  double resolution;
  /// What rounding may take from the analytic slope, given the size of its neighbours.
  double cancellation;
};

struct SlopeFinding {
  GradientVerdict verdict;
  double analytic;
  double numeric;
  double step;

  /// Infinite where either slope is NaN.
  double error() const;
};

/// The analytic slope must be within the tolerance of the differences, beyond their measured
/// uncertainty. `dtype` is the function's precision. Upholding a mismatch takes backward passes,
/// and each attempt uses up one of `attempts`.
SlopeFinding check_slope(Line& line, Terms weights, double analytic,
                         const SlopeTolerance& tolerance, DType dtype, int& attempts);

}  // namespace spool::detail
