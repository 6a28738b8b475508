// Functions of one tensor, element by element.
#include <spool/tape.h>

#include <numbers>

#include "devices/kernels/elementwise.h"
#include "ops/elementwise/elementwise.h"
#include "ops/shared/families.h"

namespace spool {
namespace detail {
namespace {

using kernels::UnaryFn;

/// What a rule's `gradient(dy, kept)` reads.
enum class Keeps : uint8_t { nothing, input, output };

template <class Rule, UnaryFn fn, Keeps keeps, Takes takes = Takes::floats>
struct UnaryOp : NoAttributes {
  static constexpr unsigned overwritable_inputs = 0b1;

  TensorSpec infer(Inputs inputs) const {
    require_dtype(Rule::name, inputs[0], takes);
    TensorSpec spec = inputs[0].spec();
    if (fn == UnaryFn::is_nan || fn == UnaryFn::is_finite) spec.dtype = DType::boolean;
    return spec;
  }

  void forward(Forward& call) const {
    const Tensor& x = call.input(0);
    kernels::launch(call.device(),
                    kernels::Unary{fn, x.dtype(), x.numel(), data_of(x), call.output_data()});
  }

  void save(Save& call) const {
    if (keeps == Keeps::input) call.input(0);
    if (keeps == Keeps::output) call.output();
  }

  /// A rule with no `gradient` is flat.
  void backward([[maybe_unused]] Backward& call) const {
    if constexpr (keeps != Keeps::nothing) {
      call.add_gradient(0, Rule::gradient(call.take_grad(),
                                          keeps == Keeps::input ? call.input(0) : call.output()));
    } else if constexpr (requires { &Rule::gradient; }) {
      call.add_gradient(0, Rule::gradient(call.take_grad()));
    }
  }
};

struct NegOp : UnaryOp<NegOp, UnaryFn::neg, Keeps::nothing, Takes::numbers> {
  static constexpr const char* name = "neg";
  static Tensor gradient(Tensor dy) { return -std::move(dy); }
};

struct AbsOp : UnaryOp<AbsOp, UnaryFn::abs, Keeps::input, Takes::numbers> {
  static constexpr const char* name = "abs";
  static Tensor gradient(Tensor dy, const Tensor& x) { return masked_mul(std::move(dy), sign(x)); }
};

struct SignOp : UnaryOp<SignOp, UnaryFn::sign, Keeps::nothing, Takes::numbers> {
  static constexpr const char* name = "sign";
};

struct FloorOp : UnaryOp<FloorOp, UnaryFn::floor, Keeps::nothing> {
  static constexpr const char* name = "floor";
};

struct IsNanOp : UnaryOp<IsNanOp, UnaryFn::is_nan, Keeps::nothing> {
  static constexpr const char* name = "is_nan";
};

struct IsFiniteOp : UnaryOp<IsFiniteOp, UnaryFn::is_finite, Keeps::nothing> {
  static constexpr const char* name = "is_finite";
};

struct ExpOp : UnaryOp<ExpOp, UnaryFn::exp, Keeps::output> {
  static constexpr const char* name = "exp";
  /// An input of -inf is masked, as in logsumexp.
  static Tensor gradient(Tensor dy, const Tensor& y) { return masked_mul(std::move(dy), y); }
};

struct Expm1Op : UnaryOp<Expm1Op, UnaryFn::expm1, Keeps::input> {
  static constexpr const char* name = "expm1";
  static Tensor gradient(Tensor dy, const Tensor& x) { return mul_or_zero(std::move(dy), exp(x)); }
};

struct LogOp : UnaryOp<LogOp, UnaryFn::log, Keeps::input> {
  static constexpr const char* name = "log";
  static Tensor gradient(Tensor dy, const Tensor& x) { return div_or_zero(std::move(dy), x); }
};

struct Log1pOp : UnaryOp<Log1pOp, UnaryFn::log1p, Keeps::input> {
  static constexpr const char* name = "log1p";
  static Tensor gradient(Tensor dy, const Tensor& x) { return div_or_zero(std::move(dy), x + 1); }
};

struct SqrtOp : UnaryOp<SqrtOp, UnaryFn::sqrt, Keeps::output> {
  static constexpr const char* name = "sqrt";
  static Tensor gradient(Tensor dy, const Tensor& y) { return div_or_zero(std::move(dy), y) * 0.5; }
};

struct SinOp : UnaryOp<SinOp, UnaryFn::sin, Keeps::input> {
  static constexpr const char* name = "sin";
  static Tensor gradient(Tensor dy, const Tensor& x) { return mul_or_zero(std::move(dy), cos(x)); }
};

struct CosOp : UnaryOp<CosOp, UnaryFn::cos, Keeps::input> {
  static constexpr const char* name = "cos";
  static Tensor gradient(Tensor dy, const Tensor& x) { return mul_or_zero(std::move(dy), -sin(x)); }
};

struct ErfOp : UnaryOp<ErfOp, UnaryFn::erf, Keeps::input> {
  static constexpr const char* name = "erf";
  static Tensor gradient(Tensor dy, const Tensor& x) {
    return mul_or_zero(std::move(dy), exp(-square(x)) * (2 * std::numbers::inv_sqrtpi));
  }
};

struct TanhOp : UnaryOp<TanhOp, UnaryFn::tanh, Keeps::output> {
  static constexpr const char* name = "tanh";
  static Tensor gradient(Tensor dy, const Tensor& y) { return tanh_grad(std::move(dy), y); }
};

struct SigmoidOp : UnaryOp<SigmoidOp, UnaryFn::sigmoid, Keeps::output> {
  static constexpr const char* name = "sigmoid";
  static Tensor gradient(Tensor dy, const Tensor& y) { return sigmoid_grad(std::move(dy), y); }
};

struct ReluOp : UnaryOp<ReluOp, UnaryFn::relu, Keeps::output, Takes::numbers> {
  static constexpr const char* name = "relu";
  static Tensor gradient(Tensor dy, const Tensor& y) { return relu_grad(std::move(dy), y); }
};

struct SiluOp : UnaryOp<SiluOp, UnaryFn::silu, Keeps::input> {
  static constexpr const char* name = "silu";
  static Tensor gradient(Tensor dy, const Tensor& x) { return silu_grad(std::move(dy), x); }
};

struct GeluOp : UnaryOp<GeluOp, UnaryFn::gelu, Keeps::input> {
  static constexpr const char* name = "gelu";
  static Tensor gradient(Tensor dy, const Tensor& x) { return gelu_grad(std::move(dy), x); }
};

}  // namespace

OpTypes unary_ops() {
  return op_types<NegOp, AbsOp, SignOp, FloorOp, IsNanOp, IsFiniteOp, ExpOp, Expm1Op, LogOp,
                  Log1pOp, SqrtOp, SinOp, CosOp, ErfOp, TanhOp, SigmoidOp, ReluOp, SiluOp,
                  GeluOp>();
}

Tensor activate(Tensor x, Activation activation) {
  switch (activation) {
    case Activation::none: return x;
    case Activation::relu: return relu(std::move(x));
    case Activation::tanh: return tanh(std::move(x));
    case Activation::sigmoid: return sigmoid(std::move(x));
    case Activation::silu: return silu(std::move(x));
    case Activation::gelu: return gelu(std::move(x));
  }
  fail("activation", "{} is not a value of Activation", static_cast<int>(activation));
}

}  // namespace detail

Tensor operator-(Tensor x) { return apply_op(detail::NegOp{}, std::move(x)); }
Tensor abs(Tensor x) { return apply_op(detail::AbsOp{}, std::move(x)); }
Tensor sign(Tensor x) { return apply_op(detail::SignOp{}, std::move(x)); }
Tensor floor(Tensor x) { return apply_op(detail::FloorOp{}, std::move(x)); }
Tensor is_nan(Tensor x) { return apply_op(detail::IsNanOp{}, std::move(x)); }
Tensor is_finite(Tensor x) { return apply_op(detail::IsFiniteOp{}, std::move(x)); }
Tensor exp(Tensor x) { return apply_op(detail::ExpOp{}, std::move(x)); }
Tensor expm1(Tensor x) { return apply_op(detail::Expm1Op{}, std::move(x)); }
Tensor log(Tensor x) { return apply_op(detail::LogOp{}, std::move(x)); }
Tensor log1p(Tensor x) { return apply_op(detail::Log1pOp{}, std::move(x)); }
Tensor sqrt(Tensor x) { return apply_op(detail::SqrtOp{}, std::move(x)); }
Tensor sin(Tensor x) { return apply_op(detail::SinOp{}, std::move(x)); }
Tensor cos(Tensor x) { return apply_op(detail::CosOp{}, std::move(x)); }
Tensor erf(Tensor x) { return apply_op(detail::ErfOp{}, std::move(x)); }
Tensor tanh(Tensor x) { return apply_op(detail::TanhOp{}, std::move(x)); }
Tensor sigmoid(Tensor x) { return apply_op(detail::SigmoidOp{}, std::move(x)); }
Tensor relu(Tensor x) { return apply_op(detail::ReluOp{}, std::move(x)); }
Tensor silu(Tensor x) { return apply_op(detail::SiluOp{}, std::move(x)); }
Tensor gelu(Tensor x) { return apply_op(detail::GeluOp{}, std::move(x)); }

Tensor square(const Tensor& x) { return x * x; }

Tensor ceil(Tensor x) {
  detail::require_float("ceil", x);
  return -floor(-std::move(x));
}

Tensor round(Tensor x) {
  detail::require_float("round", x);
  // From this size on there are no fraction bits, so adding it rounds a half to even.
  const double whole = x.dtype() == DType::f32 ? 0x1p23 : 0x1p52;
  const Tensor size = abs(detach(x));
  return sign(std::move(x)) * where(size < whole, size + whole - whole, size);
}

Tensor softplus(Tensor x) {
  detail::require_float("softplus", x);
  // Each side of 0 has a smooth formula. Joining them with abs and relu would spoil the slope at 0.
  const Tensor positive = x > 0;
  return where(positive, x, 0) + log1p(exp(where(positive, -x, x)));
}

}  // namespace spool
