// Kernels that run along one axis.
#pragma once

#include "devices/kernels/walk.h"

namespace spool::kernels {

/// A NaN wins max and min. argmax and argmin give the first winner, as i64.
enum class ReduceFn : uint8_t { sum, max, min, argmax, argmin };

constexpr bool gives_index(ReduceFn fn) { return fn == ReduceFn::argmax || fn == ReduceFn::argmin; }

/// [outer, length, inner] to [outer, inner], for numbers. `length` is at least 1. Sums stay
/// accurate at any length.
struct Reduce {
  ReduceFn fn;
  DType dtype;
  AxisExtents extents;
  const void* x;
  void* y;
  double divisor = 1;  ///< Divides a floating sum, which makes a mean.
};

/// Scaled by this, `count` finite numbers have a finite sum. Being a power of two, it changes no
/// rounding but that of the very smallest.
inline double overflow_guard(int64_t count) {
  double scale = 1;
  for (int64_t rest = count - 1; rest > 0; rest /= 2) scale /= 2;
  return scale;
}

/// Inclusive running sums of numbers.
struct Scan {
  DType dtype;
  AxisExtents extents;
  bool reverse;
  const void* x;
  void* y;
};

}  // namespace spool::kernels
