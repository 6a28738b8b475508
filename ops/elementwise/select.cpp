// Comparisons, and the ops that choose by them.
#include <spool/tape.h>

#include "ops/elementwise/binary_op.h"
#include "ops/shared/families.h"

namespace spool {
namespace detail {
namespace {

using EqualOp = BinaryFunction<BinaryFn::equal>;
using NotEqualOp = BinaryFunction<BinaryFn::not_equal>;
using LessOp = BinaryFunction<BinaryFn::less>;
using LessEqualOp = BinaryFunction<BinaryFn::less_equal>;

struct WhereOp : NoAttributes {
  static constexpr const char* name = "where";
  static constexpr unsigned overwritable_inputs = 0b110;

  TensorSpec infer(Inputs inputs) const {
    require_bool(name, inputs[0]);
    require_same_dtype(name, inputs[1], inputs[2]);
    const Shape values = broadcast_shapes(name, inputs[1].shape(), inputs[2].shape());
    return with_shape(inputs[1].spec(), broadcast_shapes(name, inputs[0].shape(), values));
  }

  RowRule row_rule(Inputs /*inputs*/) const { return elementwise_rule; }

  void forward(Forward& call) const {
    const Tensor& condition = call.input(0);
    const Tensor& a = call.input(1);
    const Tensor& b = call.input(2);
    const auto walk =
        kernels::broadcast_walk(call.output_spec().shape, condition.shape(), a.shape(), b.shape());
    kernels::launch(call.device(),
                    kernels::Select{a.dtype(), walk, static_cast<const bool*>(data_of(condition)),
                                    data_of(a), data_of(b), call.output_data()});
  }

  void save(Save& call) const { call.input(0); }

  void backward(Backward& call) const {
    const Tensor& condition = call.input(0);
    if (call.wants(1))
      call.add_gradient(1, sum_to(where(condition, call.grad(), 0), call.input_spec(1).shape));
    if (call.wants(2))
      call.add_gradient(2, sum_to(where(condition, 0, call.take_grad()), call.input_spec(2).shape));
  }
};

struct ClampOp {
  static constexpr const char* name = "clamp";
  Scalar low;
  Scalar high;
  SPOOL_ATTRIBUTES(low, high);

  TensorSpec infer(Inputs inputs) const {
    require_number(name, inputs[0]);
    if (!(low.real() <= high.real())) {
      fail(name, "the low bound {} must not be above the high one, {}", low.real(), high.real());
    }
    for (const Scalar bound : {low, high}) {
      if (!is_floating(inputs[0].dtype())) element_bits(name, bound, inputs[0].dtype());
    }
    return inputs[0].spec();
  }

  RowRule row_rule(Inputs /*inputs*/) const { return elementwise_rule; }

  void forward(Forward& call) const {
    const Tensor& x = call.input(0);
    const auto limit = [&](BinaryFn fn, const void* values, Scalar value, double constant = 0) {
      const Tensor bound = scalar_like(name, value, x.dtype(), x.device());
      const auto walk = kernels::broadcast_walk(x.shape(), x.shape(), bound.shape());
      kernels::launch(x.device(), kernels::Binary{fn, x.dtype(), walk, values, data_of(bound),
                                                  call.output_data(), constant});
    };
    // The kernel's constant is a double, which cannot hold every i64.
    if (x.dtype() != DType::i64 || std::abs(high.real()) < 0x1p53) {
      return limit(BinaryFn::clamp, data_of(x), low, high.real());
    }
    limit(BinaryFn::maximum, data_of(x), low);
    limit(BinaryFn::minimum, call.output_data(), high);
  }

  void save(Save& call) const {
    call.input(0);
    call.output();
  }

  void backward(Backward& call) const {
    Tensor kept = without_recording([&] { return ties(call.input(0), call.output()); });
    call.add_gradient(0, mul_or_zero(std::move(kept), call.take_grad()));
  }
};

}  // namespace

OpTypes select_ops() {
  return op_types<EqualOp, NotEqualOp, LessOp, LessEqualOp, WhereOp, ClampOp>();
}

}  // namespace detail

using detail::apply_binary;

Tensor equal(Operand a, Operand b) { return apply_binary(detail::EqualOp{}, a, b); }
Tensor not_equal(Operand a, Operand b) { return apply_binary(detail::NotEqualOp{}, a, b); }
Tensor operator<(Operand a, Operand b) { return apply_binary(detail::LessOp{}, a, b); }
Tensor operator<=(Operand a, Operand b) { return apply_binary(detail::LessEqualOp{}, a, b); }
Tensor operator>(Operand a, Operand b) { return apply_binary(detail::LessOp{}, b, a); }
Tensor operator>=(Operand a, Operand b) { return apply_binary(detail::LessEqualOp{}, b, a); }

Tensor logical_and(const Tensor& a, const Tensor& b) {
  return where(detail::require_bool("logical_and", a), detail::require_bool("logical_and", b),
               false);
}

Tensor logical_or(const Tensor& a, const Tensor& b) {
  return where(detail::require_bool("logical_or", a), true, detail::require_bool("logical_or", b));
}

Tensor logical_not(const Tensor& x) { return equal(detail::require_bool("logical_not", x), false); }

Tensor where(const Tensor& condition, Operand a, Operand b) {
  using Access = detail::OperandAccess;
  if (Access::is_number(a) && Access::is_number(b))
    a = detail::scalar_like("where", Access::number(a), DType::f32, condition.device());
  Access::adopt_numbers("where", a, b);
  return apply_op(detail::WhereOp{}, condition, Access::take(a), Access::take(b));
}

Tensor clamp(Tensor x, Scalar low, Scalar high) {
  return apply_op(detail::ClampOp{low, high}, std::move(x));
}

}  // namespace spool
