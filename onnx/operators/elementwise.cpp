// Operators on each element, which keep whatever order their operands lie in.
#include <cmath>
#include <limits>
#include <numbers>

#include "onnx/operators/operator.h"

namespace spool::importing {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

using Rule = std::function<Value(Call&)>;

Rule unary(Tensor (*function)(Tensor)) {
  return [function](Call& call) {
    const AxisOrder order = call[0].order;
    return Value(function(call.take(0, order)), order);
  };
}

Rule formula(Tensor (*function)(const Tensor& x, const Call& call)) {
  return [function](Call& call) { return Value(function(call[0].stored, call), call[0].order); };
}

/// Of two inputs, or of any number from left to right.
template <class Function>
Rule folding(Function function) {
  return [function](Call& call) {
    Aligned inputs(call);
    Tensor result = std::move(inputs.tensors[0]);
    for (int i = 1; i < call.count(); ++i)
      result = function(std::move(result), std::move(inputs.tensors[i]));
    return Value(std::move(result), inputs.order);
  };
}

Rule binary(Tensor (*function)(Operand, Operand)) { return folding(function); }

Tensor truncated(const Tensor& x) { return where(x < 0, ceil(x), floor(x)); }

/// Integers are rounded toward 0.
Tensor quotient(Tensor a, Tensor b) {
  if (is_floating(a.dtype())) return std::move(a) / std::move(b);
  const auto estimate = [&](const Tensor& x) { return cast(as_float(x) / as_float(b), a.dtype()); };
  Tensor q = estimate(a);
  if (a.dtype() != DType::i64) return q;
  // f64 has too few digits for every i64, so what is left is divided too. That may overshoot by 1.
  q += estimate(a - q * b);
  return where(sign(a - q * b) * sign(a) < 0, q - sign(a) * sign(b), q);
}

/// With the sign of `a`.
Tensor remainder_of(const Tensor& a, const Tensor& b) {
  if (!is_floating(a.dtype())) return a - quotient(a, b) * b;
  const Tensor x = cast(a, DType::f64);
  const Tensor y = cast(b, DType::f64);
  const Tensor times = truncated(x / y);
  return cast(x - times * where(equal(times, 0), 0, y), a.dtype());
}

Value modulo(Call& call) {
  const Aligned inputs(call);
  const Tensor& b = inputs.tensors[1];
  const Tensor rest = remainder_of(inputs.tensors[0], b);
  if (call.integer("fmod", 0) != 0) return {rest, inputs.order};
  return {where(sign(rest) * sign(b) < 0, rest + b, rest), inputs.order};
}

Value power(Call& call) {
  const DType dtype = call[0].dtype();
  const std::optional<double> exponent = call.number(1);
  if (exponent && is_floating(dtype) && call.unmoved(1).rank() <= call[0].rank())
    return {pow(call[0].stored, *exponent), call[0].order};
  const Aligned inputs(call);
  const Tensor base = as_float(inputs.tensors[0]);
  return {cast(pow(base, cast(inputs.tensors[1], base.dtype())), dtype), inputs.order};
}

Value clip(Call& call) {
  const AxisOrder order = call[0].order;
  Tensor x = call[0].stored;
  if (is_floating(x.dtype()) && (!call.has(1) || call.number(1)) &&
      (!call.has(2) || call.number(2))) {
    const double high = call.real("max", infinity, 2);
    return {clamp(std::move(x), std::min(call.real("min", -infinity, 1), high), high), order};
  }
  if (call.has(1)) x = maximum(std::move(x), reshape(call.plain(1), {}));
  if (call.has(2)) x = minimum(std::move(x), reshape(call.plain(2), {}));
  return {x, order};
}

Value choose(Call& call) {
  Aligned inputs(call);
  return {where(inputs.tensors[0], std::move(inputs.tensors[1]), std::move(inputs.tensors[2])),
          inputs.order};
}

Value average(Call& call) {
  const Value total = binary(operator+)(call);
  return {total.stored / call.count(), total.order};
}

Tensor convert(const Tensor& x, const Call& call) {
  const DType dtype = dtype_numbered(call.integer("to", 0));
  // A half float is only rounded: it has no arithmetic.
  const bool rounds = detail::is_half_float(dtype);
  return cast(rounds ? cast(x, dtype) : x, call.graph().working(dtype));
}

Value convert_like(Call& call) {
  return {cast(call[0].stored, call.unmoved(1).dtype()), call[0].order};
}

Tensor elu(const Tensor& x, double alpha) { return where(x > 0, x, expm1(x) * alpha); }

Tensor gelu_of(const Tensor& x, const Call& call) {
  if (call.text("approximate", "none") == "none") return gelu(x);
  constexpr double gain = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * sigmoid(x * (square(x) * (0.044715 * gain) + gain));
}

Tensor swish(const Tensor& x, const Call& call) {
  const double alpha = call.real("alpha", 1);
  return alpha == 1 ? silu(x) : x * sigmoid(x * alpha);
}

Tensor hard_sigmoid(const Tensor& x, const Call& call) {
  return clamp(x * call.real("alpha", 0.2) + call.real("beta", 0.5), 0, 1);
}

Tensor shrink(const Tensor& x, const Call& call) {
  const Tensor wide = as_float(x);
  const double bias = call.real("bias", 0);
  const double bound = call.real("lambd", 0.5);
  return cast(where(wide < -bound, wide + bias, where(wide > bound, wide - bias, 0)), x.dtype());
}

Tensor is_infinite(const Tensor& x, const Call& call) {
  const auto is = [&](const char* name, double value) {
    return equal(x, call.integer(name, 1) != 0 ? value : std::nan(""));
  };
  return logical_or(is("detect_positive", infinity), is("detect_negative", -infinity));
}

Tensor inverse_sinh(Tensor x) {
  const Tensor side = where(x < 0, -1, ones_like(x));
  const Tensor size = std::move(x) * side;
  // Far out the square overflows, and the root adds nothing.
  return side * where(size > 1e9, log(size) + std::numbers::ln2,
                      log1p(size + square(size) / (1 + sqrt(square(size) + 1))));
}

Value dropout_node(Call& call) {
  const Value& x = call[0];
  const double ratio = call.mode() == Mode::train ? call.real("ratio", 0.5, 1) : 0;
  const auto dropped = [&](const Tensor& values) {
    return ratio == 0 ? values : dropout(values, ratio, call.graph().generator.value());
  };
  if (!call.wants(1)) return {dropped(x.stored), x.order};
  const Tensor gains = dropped(ones_like(x.stored));
  call.give(1, {gains > 0, x.order});
  return {where(gains > 0, x.stored * gains, 0), x.order};
}

}  // namespace

Operators elementwise_operators() {
  using In = const Tensor&;
  using With = const Call&;
  return {
      {"Abs", "D", "", unary(abs)},
      {"Acos", "D", "", unary(acos)},
      {"Acosh", "D", "", formula([](In x, With) { return log(x + sqrt(x - 1) * sqrt(x + 1)); })},
      {"Add", "DD", "", binary(operator+)},
      {"And", "II", "", folding(logical_and)},
      {"Asin", "D", "", unary(asin)},
      {"Asinh", "D", "", unary(inverse_sinh)},
      {"Atan", "D", "", unary(atan)},
      {"Atanh", "D", "", formula([](In x, With) { return (log1p(x) - log1p(-x)) / 2; })},
      {"Cast", "A", "to! saturate round_mode", formula(convert)},
      {"CastLike", "AF", "saturate round_mode", convert_like},
      {"Ceil", "I", "", unary(ceil)},
      {"Celu", "D", "alpha", formula([](In x, With call) {
         return where(x > 0, x, expm1(x / call.real("alpha", 1)) * call.real("alpha", 1));
       })},
      {"Clip", "Dii", "min max", clip},
      {"Cos", "D", "", unary(cos)},
      {"Cosh", "D", "", formula([](In x, With) { return (exp(x) + exp(-x)) / 2; })},
      {"Div", "DD", "", folding(quotient)},
      {"Dropout", "Dss", "ratio seed", dropout_node, 2},
      {"Elu", "D", "alpha", formula([](In x, With call) { return elu(x, call.real("alpha", 1)); })},
      {"Equal", "II", "", binary(equal)},
      {"Erf", "D", "", unary(erf)},
      {"Exp", "D", "", unary(exp)},
      {"Expm1", "D", "", unary(expm1)},
      {"Floor", "I", "", unary(floor)},
      {"Gelu", "D", "approximate=none|tanh", formula(gelu_of)},
      {"Greater", "II", "", binary(operator>)},
      {"GreaterOrEqual", "II", "", binary(operator>=)},
      {"HardSigmoid", "D", "alpha beta", formula(hard_sigmoid)},
      {"HardSwish", "D", "", formula([](In x, With) { return x * clamp(x / 6 + 0.5, 0, 1); })},
      {"IsInf", "I", "detect_negative detect_positive", formula(is_infinite)},
      {"IsNaN", "I", "", unary(is_nan)},
      {"LeakyRelu", "D", "alpha",
       formula([](In x, With call) { return leaky_relu(x, call.real("alpha", 0.01)); })},
      {"Less", "II", "", binary(operator<)},
      {"LessOrEqual", "II", "", binary(operator<=)},
      {"Log", "D", "", unary(log)},
      {"Log1p", "D", "", unary(log1p)},
      {"Max", "D*", "", binary(maximum)},
      {"Mean", "D*", "", average},
      {"Min", "D*", "", binary(minimum)},
      {"Mish", "D", "", formula([](In x, With) { return x * tanh(softplus(x)); })},
      {"Mod", "DI", "fmod=0|1", modulo},
      {"Mul", "DD", "", binary(operator*)},
      {"Neg", "D", "", unary(operator-)},
      {"Not", "I", "", formula([](In x, With) { return logical_not(x); })},
      {"Or", "II", "", folding(logical_or)},
      {"Pow", "DI", "", power},
      {"PRelu", "DW", "", folding([](In x, In slope) { return where(x > 0, x, x * slope); })},
      {"Reciprocal", "D", "", formula([](In x, With) { return 1 / x; })},
      {"Relu", "D", "", unary(relu)},
      {"Round", "I", "", unary(round)},
      {"Selu", "D", "alpha gamma", formula([](In x, With call) {
         return elu(x, call.real("alpha", 1.6732632423543772)) *
                call.real("gamma", 1.0507009873554805);
       })},
      {"Shrink", "D", "bias lambd", formula(shrink)},
      {"Sigmoid", "D", "", unary(sigmoid)},
      {"Sign", "I", "", unary(sign)},
      {"Sin", "D", "", unary(sin)},
      {"Sinh", "D", "", formula([](In x, With) { return (expm1(x) - expm1(-x)) / 2; })},
      {"Softplus", "D", "", unary(softplus)},
      {"Softsign", "D", "", formula([](In x, With) { return x / (1 + abs(x)); })},
      {"Sqrt", "D", "", unary(sqrt)},
      {"Sub", "DD", "", binary(operator-)},
      {"Sum", "D*", "", binary(operator+)},
      {"Swish", "D", "alpha", formula(swish)},
      {"Tan", "D", "", unary(tan)},
      {"Tanh", "D", "", unary(tanh)},
      {"ThresholdedRelu", "D", "alpha",
       formula([](In x, With call) { return where(x > call.real("alpha", 1), x, 0); })},
      {"Where", "IDD", "", choose},
      {"Xor", "II", "", binary(not_equal)},
      {"gelu", "D*", "", unary(gelu)},
      {"silu", "D*", "", unary(silu)},
  };
}

}  // namespace spool::importing
