// The shape rule and forward rule of every op on two broadcast operands.
#pragma once

#include "ops/elementwise/elementwise.h"

namespace spool::detail {

TensorSpec infer_binary(const kernels::FunctionTraits& function, Inputs inputs);
void forward_binary(Forward& call, BinaryFn fn, double slope = 0);

/// An op with no gradient, such as a comparison.
template <BinaryFn fn>
struct BinaryFunction : NoAttributes {
  static constexpr const char* name = traits_of(fn).name;

  TensorSpec infer(Inputs inputs) const { return infer_binary(traits_of(fn), inputs); }
  RowRule row_rule(Inputs /*inputs*/) const { return elementwise_rule; }
  void forward(Forward& call) const { forward_binary(call, fn); }
};

/// `Rule` adds `save`, and `gradient(dy, call, input)` in the output's shape.
template <class Rule, BinaryFn fn>
struct BinaryOp : BinaryFunction<fn> {
  static constexpr unsigned overwritable_inputs = 0b11;

  void backward(Backward& call) const {
    for (const int input : {0, 1}) {
      if (!call.wants(input)) continue;
      const bool last_use = input == 1 || !call.wants(1);
      Tensor gradient = static_cast<const Rule&>(*this).gradient(
          last_use ? call.take_grad() : call.grad(), call, input);
      if (gradient.defined())
        call.add_gradient(input, sum_to(std::move(gradient), call.input_spec(input).shape));
    }
  }
};

template <class Op>
Tensor apply_binary(const Op& op, Operand& a, Operand& b) {
  using Access = OperandAccess;
  if (Access::is_number(a) || Access::is_number(b)) Access::adopt_numbers(Op::name, a, b);
  return apply_op(op, Access::take(a), Access::take(b));
}

}  // namespace spool::detail
