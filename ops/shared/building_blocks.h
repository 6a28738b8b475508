// Differentiable ops that are no part of the public interface, but that other ops are written with.
#pragma once

#include <spool/math.h>
#include <spool/op.h>

namespace spool::detail {

/// The shape that `a` and `b` broadcast to, or an error in the name of `op`. For batches of
/// matrices, the last two axes are `left_out`.
Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b, int left_out = 0);

/// The adjoint of broadcast_to.
Tensor sum_to(Tensor x, const Shape& shape);

/// A vector, shaped to broadcast along `axis` of a tensor of `rank`.
Tensor along_axis(Tensor values, int axis, int rank);

Tensor activate(Tensor x, Activation activation);

/// 0 where `y` is 0 or less, and `dy` elsewhere.
Tensor relu_grad(Tensor dy, Tensor y);

/// a * b and a / b, but 0 wherever `a` is 0. Gradient rules apply a slope `b` to a cotangent `a`
/// with these, so that what was dropped further on sends no NaN back.
Tensor mul_or_zero(Operand a, Operand b);
Tensor div_or_zero(Operand a, Operand b);

/// a * b, in which a 0 on either side cancels a NaN or an infinity. For a slope that masks, and for
/// the product of two cotangents in a second derivative.
Tensor masked_mul(Operand a, Operand b);

/// 1 where `x` equals its broadcast maximum or minimum, or is NaN, and 0 elsewhere.
Tensor ties(const Tensor& x, const Tensor& extreme);

/// The forward rule of a product that has no terms. Its bias, if it has one, is input 2.
void fill_with_bias(Forward& call, bool fuses_relu);

/// Integer `indices` as i64, after a check that each is in [0, bound). `op` and `noun` are string
/// literals for the message.
Tensor checked_indices(const char* op, const char* noun, const Tensor& indices, int64_t bound);

}  // namespace spool::detail
