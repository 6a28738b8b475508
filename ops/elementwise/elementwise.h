// What the elementwise op families share.
#pragma once

#include <spool/math.h>

#include "devices/kernels/elementwise.h"
#include "ops/shared/building_blocks.h"
#include "ops/shared/checks.h"

namespace spool::detail {

using kernels::BinaryFn;
using kernels::Takes;

inline void require_dtype(std::string_view op, const Tensor& x, Takes takes) {
  if (takes == Takes::floats) {
    require_float(op, x);
  } else if (takes == Takes::numbers || x.dtype() != DType::boolean) {
    require_number(op, x);
  }
}

/// Turns a number into a tensor of rank 0. Errors name `op`.
Tensor scalar_like(std::string_view op, Scalar number, DType dtype, Device device);

struct OperandAccess {
  static bool is_number(const Operand& x) { return x.is_number_; }
  static Scalar number(const Operand& x) { return x.number_; }
  static Tensor&& take(Operand& x) { return std::move(x.tensor_); }

  /// Makes tensors of both operands, of which at most one may be a number.
  static void adopt_numbers(std::string_view op, Operand& a, Operand& b);
};

/// dy * (1 - y * y) and dy * y * (1 - y), each in one pass.
Tensor tanh_grad(Operand dy, Operand y);
Tensor sigmoid_grad(Operand dy, Operand y);
/// dy times the activation's slope at x, likewise.
Tensor silu_grad(Operand dy, Operand x);
Tensor gelu_grad(Operand dy, Operand x);
/// a / (a * a + b * b), which is the slope of atan2(b, a) in b. It is 0 at the origin and at
/// infinity.
Tensor atan2_slope(Operand a, Operand b);

}  // namespace spool::detail
