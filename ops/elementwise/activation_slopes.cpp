// A tensor times an activation's slope, in one pass. These are the activations' gradient rules.
#include <cmath>
#include <limits>
#include <numbers>

#include "ops/elementwise/binary_op.h"
#include "ops/shared/families.h"

namespace spool {
namespace detail {
namespace {

struct ReluGradOp : BinaryOp<ReluGradOp, BinaryFn::relu_grad> {
  void save(Save& call) const { call.input(1); }
  Tensor gradient(Tensor dy, const Backward& call, int input) const {
    return input == 0 ? relu_grad(std::move(dy), call.input(1)) : Tensor();
  }
};

/// `g` times `dy` times the derivative of the slope, in `at`: the output of tanh and sigmoid, and
/// the input of silu and gelu.
Tensor through_slope(BinaryFn fn, Tensor g, const Tensor& dy, const Tensor& at) {
  if (fn == BinaryFn::tanh_grad) return mul_or_zero(masked_mul(std::move(g), dy), at) * -2;
  if (fn == BinaryFn::sigmoid_grad) return mul_or_zero(masked_mul(std::move(g), dy), 1 - at * 2);
  if (fn == BinaryFn::silu_grad) {
    const Tensor gate = sigmoid(at);
    return mul_or_zero(masked_mul(std::move(g), sigmoid_grad(dy, gate)), 2 + at * (1 - gate * 2));
  }
  const Tensor density = exp(square(at) * -0.5) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
  return mul_or_zero(masked_mul(masked_mul(std::move(g), dy), density), 2 - square(at));
}

template <BinaryFn fn>
struct SmoothGradOp : BinaryOp<SmoothGradOp<fn>, fn> {
  void save(Save& call) const { call.all_inputs(); }
  Tensor gradient(Tensor dy, const Backward& call, int input) const {
    if (input == 0) return apply_op(*this, std::move(dy), call.input(1));
    return through_slope(fn, std::move(dy), call.input(0), call.input(1));
  }
};

using TanhGradOp = SmoothGradOp<BinaryFn::tanh_grad>;
using SigmoidGradOp = SmoothGradOp<BinaryFn::sigmoid_grad>;
using SiluGradOp = SmoothGradOp<BinaryFn::silu_grad>;
using GeluGradOp = SmoothGradOp<BinaryFn::gelu_grad>;

/// `slope` times input 0 where input 1 is 0 or less, and input 0 elsewhere: both leaky_relu(x),
/// from x and x, and its gradient, from dy and x.
struct LeakyOp : BinaryOp<LeakyOp, BinaryFn::leaky_relu> {
  double slope;
  SPOOL_ATTRIBUTES(slope);

  void forward(Forward& call) const { forward_binary(call, BinaryFn::leaky_relu, slope); }
  void save(Save& call) const { call.input(1); }
  Tensor gradient(Tensor dy, const Backward& call, int input) const {
    return input == 0 ? apply_op(*this, std::move(dy), call.input(1)) : Tensor();
  }
};

}  // namespace

OpTypes activation_slope_ops() {
  return op_types<ReluGradOp, TanhGradOp, SigmoidGradOp, SiluGradOp, GeluGradOp, LeakyOp>();
}

Tensor relu_grad(Tensor dy, Tensor y) {
  return apply_op(ReluGradOp{}, std::move(dy), std::move(y));
}
Tensor tanh_grad(Operand dy, Operand y) { return apply_binary(TanhGradOp{}, dy, y); }
Tensor sigmoid_grad(Operand dy, Operand y) { return apply_binary(SigmoidGradOp{}, dy, y); }
Tensor silu_grad(Operand dy, Operand x) { return apply_binary(SiluGradOp{}, dy, x); }
Tensor gelu_grad(Operand dy, Operand x) { return apply_binary(GeluGradOp{}, dy, x); }

}  // namespace detail

Tensor leaky_relu(const Tensor& x, double slope) {
  detail::require_not_nan("leaky_relu", "the slope", slope);
  if (x.dtype() == DType::f32 && std::abs(slope) > std::numeric_limits<float>::max()) {
    detail::fail("leaky_relu", "the slope is {}, which f32 cannot hold", slope);
  }
  return apply_op(detail::LeakyOp{{}, slope}, x, x);
}

}  // namespace spool
