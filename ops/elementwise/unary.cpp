// Functions of one tensor, element by element.
#include <spool/tape.h>

#include <numbers>

#include "ops/elementwise/elementwise.h"
#include "ops/shared/families.h"

namespace spool {
namespace detail {
namespace {

using kernels::UnaryFn;

struct UnaryRule {
  enum Keeps : uint8_t { nothing, input, output };

  Keeps keeps = nothing;
  Tensor (*gradient)(Tensor dy, const Tensor& kept) = nullptr;  ///< Null for a flat function.
};

Tensor asin_gradient(Tensor dy, const Tensor& x) {
  // 1 - x * x would cancel near 1 and -1, but has the better slope: this one's cancels near 0.
  Tensor rest = (1 - x) * (1 + x);
  if (is_tracked(x)) rest = detach(rest) - (x * x - detach(x * x));
  return div_or_zero(std::move(dy), sqrt(std::move(rest)));
}

constexpr UnaryRule rule_of(UnaryFn fn) {
  using enum UnaryRule::Keeps;
  using Kept = const Tensor&;
  switch (fn) {
    case UnaryFn::sign:
    case UnaryFn::floor:
    case UnaryFn::ceil:
    case UnaryFn::round:
    case UnaryFn::is_nan:
    case UnaryFn::is_finite: break;
    case UnaryFn::neg: return {nothing, [](Tensor dy, Kept) { return -std::move(dy); }};
    case UnaryFn::abs:
      return {input, [](Tensor dy, Kept x) { return masked_mul(std::move(dy), sign(x)); }};
    case UnaryFn::exp:  // An input of -inf is masked, as in logsumexp.
      return {output, [](Tensor dy, Kept y) { return masked_mul(std::move(dy), y); }};
    case UnaryFn::expm1:
      return {input, [](Tensor dy, Kept x) { return mul_or_zero(std::move(dy), exp(x)); }};
    case UnaryFn::log:
      return {input, [](Tensor dy, Kept x) { return div_or_zero(std::move(dy), x); }};
    case UnaryFn::log1p:
      return {input, [](Tensor dy, Kept x) { return div_or_zero(std::move(dy), x + 1); }};
    case UnaryFn::sqrt:
      return {output, [](Tensor dy, Kept y) { return div_or_zero(std::move(dy), y) * 0.5; }};
    case UnaryFn::sin:
      return {input, [](Tensor dy, Kept x) { return mul_or_zero(std::move(dy), cos(x)); }};
    case UnaryFn::cos:
      return {input, [](Tensor dy, Kept x) { return mul_or_zero(std::move(dy), -sin(x)); }};
    case UnaryFn::tan:
      return {output, [](Tensor dy, Kept y) { return mul_or_zero(std::move(dy), y * y + 1); }};
    case UnaryFn::asin: return {input, asin_gradient};
    case UnaryFn::acos:
      return {input, [](Tensor dy, Kept x) { return -asin_gradient(std::move(dy), x); }};
    case UnaryFn::atan:
      return {input,
              [](Tensor dy, Kept x) { return mul_or_zero(std::move(dy), atan2_slope(1, x)); }};
    case UnaryFn::erf:
      return {input, [](Tensor dy, Kept x) {
                return mul_or_zero(std::move(dy), exp(-square(x)) * (2 * std::numbers::inv_sqrtpi));
              }};
    case UnaryFn::tanh:
      return {output, [](Tensor dy, Kept y) { return tanh_grad(std::move(dy), y); }};
    case UnaryFn::sigmoid:
      return {output, [](Tensor dy, Kept y) { return sigmoid_grad(std::move(dy), y); }};
    case UnaryFn::relu:
      return {output, [](Tensor dy, Kept y) { return relu_grad(std::move(dy), y); }};
    case UnaryFn::silu:
      return {input, [](Tensor dy, Kept x) { return silu_grad(std::move(dy), x); }};
    case UnaryFn::softplus:
      return {input, [](Tensor dy, Kept x) { return masked_mul(std::move(dy), sigmoid(x)); }};
    case UnaryFn::gelu:
      return {input, [](Tensor dy, Kept x) { return gelu_grad(std::move(dy), x); }};
  }
  return {};
}

template <UnaryFn fn>
struct UnaryOp : NoAttributes {
  static constexpr kernels::FunctionTraits function = traits_of(fn);
  static constexpr const char* name = function.name;
  static constexpr unsigned overwritable_inputs = 0b1;

  TensorSpec infer(Inputs inputs) const {
    require_dtype(name, inputs[0], function.takes);
    TensorSpec spec = inputs[0].spec();
    spec.dtype = function.result(spec.dtype);
    return spec;
  }

  RowRule row_rule(Inputs /*inputs*/) const { return elementwise_rule; }

  void forward(Forward& call) const {
    const Tensor& x = call.input(0);
    kernels::launch(call.device(),
                    kernels::Unary{fn, x.dtype(), x.numel(), data_of(x), call.output_data()});
  }

  void save(Save& call) const {
    if (rule_of(fn).keeps == UnaryRule::input) call.input(0);
    if (rule_of(fn).keeps == UnaryRule::output) call.output();
  }

  void backward(Backward& call) const {
    const UnaryRule rule = rule_of(fn);
    if (!rule.gradient) return;
    const Tensor none;
    const Tensor& kept = rule.keeps == UnaryRule::input    ? call.input(0)
                         : rule.keeps == UnaryRule::output ? call.output()
                                                           : none;
    call.add_gradient(0, rule.gradient(call.take_grad(), kept));
  }
};

}  // namespace

OpTypes unary_ops() {
#define SPOOL_ROW(name, ...) &op_type<UnaryOp<UnaryFn::name>>,
  return {SPOOL_UNARY_FUNCTIONS(SPOOL_ROW)};
#undef SPOOL_ROW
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

#define SPOOL_ROW(name, ...)                                                  \
  Tensor name(Tensor x) {                                                     \
    return apply_op(detail::UnaryOp<kernels::UnaryFn::name>{}, std::move(x)); \
  }
SPOOL_UNARY_FUNCTIONS(SPOOL_ROW)
#undef SPOOL_ROW

Tensor operator-(Tensor x) { return neg(std::move(x)); }

Tensor square(const Tensor& x) { return x * x; }

}  // namespace spool
