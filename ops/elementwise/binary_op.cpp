#include "ops/elementwise/binary_op.h"

#include <algorithm>

#include "autograd/op/primitives.h"

namespace spool::detail {

Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b, int left_out) {
  Ints dims;
  for (int axis = -std::max(a.rank(), b.rank()); axis < -left_out; ++axis) {
    const int64_t left = axis < -a.rank() ? 1 : a[axis];
    const int64_t right = axis < -b.rank() ? 1 : b[axis];
    if (left != right && left != 1 && right != 1) {
      fail(op,
           "{}shapes {} and {} do not broadcast: counted from the end, dims must be equal or 1, "
           "but {} meets {}",
           left_out > 0 ? "the batch dims of " : "", a, b, left, right);
    }
    dims.push_back(left == 1 ? right : left);
  }
  return dims;
}

Tensor scalar_like(std::string_view op, Scalar number, DType dtype, Device device) {
  if (!is_floating(dtype)) element_bits(op, number, dtype);
  return filled({{}, dtype, device}, number);
}

void OperandAccess::adopt_numbers(std::string_view op, Operand& a, Operand& b) {
  if (a.is_number_ && b.is_number_) fail(op, "at least one operand must be a Tensor");
  const auto adopt = [op](Operand& operand, const Tensor& other) {
    if (operand.is_number_)
      operand = scalar_like(op, operand.number_, other.dtype(), other.device());
  };
  adopt(a, b.tensor_);
  adopt(b, a.tensor_);
}

TensorSpec infer_binary(const kernels::FunctionTraits& function, Inputs inputs) {
  const TensorSpec& a = inputs[0].spec();
  const TensorSpec& b = inputs[1].spec();
  if (a == b && is_full_float(a.dtype) && function.gives == kernels::Gives::same) return a;
  require_same_dtype(function.name, inputs[0], inputs[1]);
  require_dtype(function.name, inputs[0], function.takes);
  return {broadcast_shapes(function.name, a.shape, b.shape), function.result(a.dtype), a.device};
}

void forward_binary(Forward& call, BinaryFn fn, double slope) {
  const Tensor& a = call.input(0);
  const Tensor& b = call.input(1);
  kernels::launch(
      call.device(),
      kernels::Binary{fn, a.dtype(),
                      kernels::broadcast_walk(call.output_spec().shape, a.shape(), b.shape()),
                      data_of(a), data_of(b), call.output_data(), slope});
}

}  // namespace spool::detail
