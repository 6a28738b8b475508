// Kernels whose output is contiguous and may be the buffer of an input of the same shape and dtype.
#pragma once

#include "devices/kernels/element_functions.h"
#include "devices/kernels/walk.h"

namespace spool::kernels {

/// Any dtype.
struct Fill {
  DType dtype;
  int64_t count;
  uint64_t bits;  ///< The element, in the low bytes.
  void* y;
};

/// Between any two dtypes, by the rule of detail::convert.
struct Cast {
  DType from;
  DType to;
  int64_t count;
  const void* x;
  void* y;
};

struct Unary {
  UnaryFn fn;
  DType dtype;
  int64_t count;
  const void* x;
  void* y;
};

struct Binary {
  BinaryFn fn;
  DType dtype;
  Walk<2> walk;
  const void* a;
  const void* b;
  void* y;
  double slope = 0;
};

/// y = condition ? a : b, in any dtype. The walk's operands are in that order.
struct Select {
  DType dtype;
  Walk<3> walk;
  const bool* condition;
  const void* a;
  const void* b;
  void* y;
};

}  // namespace spool::kernels
