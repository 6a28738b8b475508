// Kernels whose output is contiguous and may be the buffer of an input of the same shape and dtype.
#pragma once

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

enum class UnaryFn : uint8_t {
  // These take integers too. NaN stays NaN.
  neg,
  abs,
  sign,
  relu,
  // These take f32 and f64.
  exp,
  expm1,
  log,
  log1p,
  sqrt,
  sin,
  cos,
  tanh,
  sigmoid,
  erf,
  gelu,
  silu,
  floor,
  // These give bool.
  is_nan,
  is_finite,
};

struct Unary {
  UnaryFn fn;
  DType dtype;
  int64_t count;
  const void* x;
  void* y;
};

enum class BinaryFn : uint8_t {
  // These take integers too, which wrap. A NaN in either operand wins maximum and minimum.
  add,
  sub,
  mul,
  maximum,
  minimum,
  // These take f32 and f64.
  div,
  pow,
  mul_or_zero,   ///< a * b, but 0 wherever a is 0.
  div_or_zero,   ///< a / b, but 0 wherever a is 0.
  masked_mul,    ///< a * b, but 0 in place of a NaN wherever either is 0.
  relu_grad,     ///< b <= 0 ? 0 : a
  tanh_grad,     ///< a * (1 - b * b), but 0 wherever a is 0.
  sigmoid_grad,  ///< a * b * (1 - b), but 0 wherever a is 0.
  silu_grad,     ///< masked_mul of a and the slope of silu at b
  gelu_grad,     ///< masked_mul of a and the slope of gelu at b
  leaky,         ///< b <= 0 ? masked_mul(weights[0], a) : a
  tie,           ///< 1 where a equals b or is NaN, and 0 elsewhere
  weighted_sum,  ///< weights[0] * a + weights[1] * b
  // These take numbers and bool, and give bool.
  equal,
  not_equal,
  less,
  less_equal,
};

struct Binary {
  BinaryFn fn;
  DType dtype;
  Walk<2> walk;
  const void* a;
  const void* b;
  void* y;
  std::array<double, 2> weights{};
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
