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

struct TanhGradOp : BinaryOp<TanhGradOp, BinaryFn::tanh_grad> {
  void save(Save& call) const { call.all_inputs(); }
  Tensor gradient(Tensor dy, const Backward& call, int input) const {
    const Tensor& y = call.input(1);
    if (input == 0) return tanh_grad(std::move(dy), y);
    return mul_or_zero(masked_mul(std::move(dy), call.input(0)), y) * -2;
  }
};

struct SigmoidGradOp : BinaryOp<SigmoidGradOp, BinaryFn::sigmoid_grad> {
  void save(Save& call) const { call.all_inputs(); }
  Tensor gradient(Tensor dy, const Backward& call, int input) const {
    const Tensor& y = call.input(1);
    if (input == 0) return sigmoid_grad(std::move(dy), y);
    return mul_or_zero(masked_mul(std::move(dy), call.input(0)), 1 - y * 2);
  }
};

struct SiluGradOp : BinaryOp<SiluGradOp, BinaryFn::silu_grad> {
  void save(Save& call) const { call.all_inputs(); }
  Tensor gradient(Tensor dy, const Backward& call, int input) const {
    const Tensor& x = call.input(1);
    if (input == 0) return silu_grad(std::move(dy), x);
    const Tensor gate = sigmoid(x);
    return mul_or_zero(masked_mul(std::move(dy), sigmoid_grad(call.input(0), gate)),
                       2 + x * (1 - gate * 2));
  }
};

struct GeluGradOp : BinaryOp<GeluGradOp, BinaryFn::gelu_grad> {
  void save(Save& call) const { call.all_inputs(); }
  Tensor gradient(Tensor dy, const Backward& call, int input) const {
    const Tensor& x = call.input(1);
    if (input == 0) return gelu_grad(std::move(dy), x);
    const Tensor density = exp(square(x) * -0.5) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
    return mul_or_zero(masked_mul(masked_mul(std::move(dy), call.input(0)), density),
                       2 - square(x));
  }
};

/// `slope` times input 0 where input 1 is 0 or less, and input 0 elsewhere: both leaky_relu(x),
/// from x and x, and its gradient, from dy and x.
struct LeakyOp : BinaryOp<LeakyOp, BinaryFn::leaky_relu> {
  double slope;
  SPOOL_ATTRIBUTES(slope);

  void forward(Forward& call) const { forward_binary(call, BinaryFn::leaky_relu, {slope}); }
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
Tensor tanh_grad(Tensor dy, Tensor y) {
  return apply_op(TanhGradOp{}, std::move(dy), std::move(y));
}
Tensor sigmoid_grad(Tensor dy, Tensor y) {
  return apply_op(SigmoidGradOp{}, std::move(dy), std::move(y));
}
Tensor silu_grad(Tensor dy, Tensor x) {
  return apply_op(SiluGradOp{}, std::move(dy), std::move(x));
}
Tensor gelu_grad(Tensor dy, Tensor x) {
  return apply_op(GeluGradOp{}, std::move(dy), std::move(x));
}

}  // namespace detail

Tensor leaky_relu(const Tensor& x, double slope) {
  detail::require_not_nan("leaky_relu", "the slope", slope);
  if (x.dtype() == DType::f32 && std::abs(slope) > std::numeric_limits<float>::max()) {
    detail::fail("leaky_relu", "the slope is {}, which f32 cannot hold", slope);
  }
  return apply_op(detail::LeakyOp{{}, slope}, x, x);
}

}  // namespace spool
