#include <spool/spool.h>

#include "tests/support/check.h"
#include "tests/support/op_samples.h"

namespace spool::testing {
namespace {

using In = const Tensor&;

/// Distinct values that keep clear of 0 and of each other's kinks, at this seed.
Tensor signed_values(const Shape& shape, uint64_t seed) {
  const Tensor values = random_tensor(shape, seed, DType::f64);
  return values + sign(values) * 0.1;
}

Tensor positive_values(const Shape& shape, uint64_t seed) {
  return random_tensor(shape, seed, DType::f64, 0.5, 2);
}

Tensor indices_beside(In x, std::initializer_list<int64_t> indices, const Shape& shape) {
  return to(tensor<int64_t>(indices, shape), x.device());
}

OpSamples unary_samples() {
  // 19 elements fill whole vectors and leave a remainder on every SIMD target.
  const Tensor any = signed_values({19}, 1) * 2;
  const Tensor positive = positive_values({19}, 2);
  return {
      {"neg", [](In x) { return -x; }, {any}},
      {"abs", [](In x) { return abs(x); }, {any}},
      {"sign", [](In x) { return sign(x) * x; }, {any}},
      {"floor", [](In x) { return floor(x) * x; }, {any}},
      {"ceil and round", [](In x) { return std::array{ceil(x) * x, round(x) * x}; }, {any}},
      {"softplus", softplus, {any}},
      {"exp", [](In x) { return exp(x); }, {any}},
      {"expm1", [](In x) { return expm1(x); }, {any}},
      {"log", [](In x) { return log(x); }, {positive}},
      {"log1p", [](In x) { return log1p(x); }, {positive}},
      {"sqrt", [](In x) { return sqrt(x); }, {positive}},
      {"sin", [](In x) { return sin(x); }, {any}},
      {"cos", [](In x) { return cos(x); }, {any}},
      {"tan", [](In x) { return tan(x); }, {any * 0.5}},
      {"asin", [](In x) { return asin(x); }, {any * 0.4}},
      {"acos", [](In x) { return acos(x); }, {any * 0.4}},
      {"atan", [](In x) { return atan(x); }, {any}},
      {"erf", [](In x) { return erf(x); }, {any}},
      {"tanh", [](In x) { return tanh(x); }, {any}},
      {"sigmoid", sigmoid, {any}},
      {"relu", relu, {any}},
      {"leaky_relu", [](In x) { return leaky_relu(x, 0.2); }, {any}},
      {"silu", silu, {any}},
      {"gelu", gelu, {any}},
      {"clamp", [](In x) { return clamp(x, -0.7, 1.1); }, {any}},
      {"relu's gradient", pullback_of(relu), {any, positive}},
      {"tanh's gradient", pullback_of([](In x) { return tanh(x); }), {any, positive}},
      {"sigmoid's gradient", pullback_of(sigmoid), {any, positive}},
      {"silu's gradient", pullback_of(silu), {any, positive}},
      {"gelu's gradient", pullback_of(gelu), {any, positive}},
      {"sin's gradient", pullback_of([](In x) { return sin(x); }), {any, positive}},
      {"pow's gradient", pullback_of([](In x) { return pow(x, 2.5); }), {positive, any}},
      {"atan2's gradient", pullback_of([](In x) { return atan2(x, x * x - 1); }), {any, positive}},
      {"log's gradient", pullback_of([](In x) { return log(x); }), {positive, any}},
      {"a broadcast factor's gradient",
       pullback_of([](In a, In b) { return a * b; }),
       {signed_values({3, 4}, 2), signed_values({3, 1}, 3), signed_values({3, 4}, 4)}},
      {"a shared input's gradient", pullback_of([](In x) { return x * sin(x); }), {any, positive}},
      {"is_nan and is_finite",
       [](In x) { return std::array{is_nan(x), is_finite(x), x * x}; },
       {any}},
      {"cast", [](In x) { return std::array{cast(x, x.dtype()), cast(x, DType::i32)}; }, {any}},
      {"to", [](In x) { return to(to(x, Device::cpu()) * 2, x.device()); }, {any}},
  };
}

OpSamples binary_samples() {
  const std::vector<std::pair<std::string, Function>> functions = {
      {"add", [](In a, In b) { return a + b; }},
      {"sub", [](In a, In b) { return a - b; }},
      {"mul", [](In a, In b) { return a * b; }},
      {"div", [](In a, In b) { return a / b; }},
      {"pow", [](In a, In b) { return pow(a, b); }},
      {"atan2", [](In a, In b) { return atan2(a, -b); }},
      {"maximum", [](In a, In b) { return maximum(a, b); }},
      {"minimum", [](In a, In b) { return minimum(a, b); }},
      {"where", [](In a, In b) { return where(a > b, a * a, b * b); }},
      {"comparisons",
       [](In a, In b) { return std::array{a <= b, equal(a, b), not_equal(a, b), a + b}; }},
  };
  const std::vector<std::pair<Shape, Shape>> shapes = {
      {{19}, {19}}, {{2, 9}, {9}}, {{3, 1}, {2, 1, 4}}, {{}, {2, 3}}};
  OpSamples samples;
  for (const auto& [name, f] : functions) {
    for (const auto& [a, b] : shapes) {
      samples.push_back({name + " of " + to_string(a) + " and " + to_string(b),
                         f,
                         {positive_values(a, 3), positive_values(b, 4)}});
    }
  }
  return samples;
}

OpSamples reduction_samples() {
  const Tensor x = signed_values({2, 3, 5}, 5);
  OpSamples samples = {
      {"argmax and argmin", [](In t) { return std::array{argmax(t, 1), argmin(t, -1), -t}; }, {x}},
      {"max's gradient",
       pullback_of([](In t) { return max(t, 1); }),
       {x, signed_values({2, 5}, 6)}},
      {"cumsum", [](In t) { return cumsum(t, 1); }, {x}},
      {"variance", [](In t) { return variance(t, {0, 2}); }, {x}},
      {"logsumexp", [](In t) { return logsumexp(t, 1, {.keepdims = true}); }, {x}},
  };
  for (const Ints& axes : {Ints{0}, Ints{-1}, Ints{0, 2}, Ints{0, 1, 2}}) {
    const std::string over = " over " + to_string(axes);
    samples.push_back({"sum" + over, [axes](In t) { return sum(t, axes); }, {x}});
    samples.push_back({"mean" + over, [axes](In t) { return mean(t, axes); }, {x}});
    samples.push_back({"max" + over, [axes](In t) { return max(t, axes); }, {x}});
    samples.push_back({"min" + over, [axes](In t) { return min(t, axes); }, {x}});
  }
  return samples;
}

OpSamples arranging_samples() {
  const Tensor x = signed_values({2, 3, 4}, 6);
  const Tensor y = signed_values({2, 3, 4}, 7);
  const Tensor thin = signed_values({2, 1, 4}, 8);
  const auto rows = [](In t) { return indices_beside(t, {2, 0, 2}, {3}); };
  return {
      {"reshape", [](In t) { return reshape(t, {4, -1}); }, {x}},
      {"transpose", [](In t) { return transpose(t, {2, 0, 1}); }, {x}},
      {"flip", [](In t) { return flip(t, {0, 2}); }, {x}},
      {"broadcast_to", [](In t) { return broadcast_to(t, {2, 2, 3, 4}); }, {thin}},
      {"concat", [](In a, In b, In c) { return concat({a, b, c}, 1); }, {x, thin, y}},
      {"stack", [](In a, In b) { return stack({a, b}, -1); }, {x, y}},
      {"split", [](In t) { return split_sizes(t, {1, 0, 3}, 2); }, {x}},
      {"slice", [](In t) { return slice(t, {1, 0, 1}, {2, 3, 4}, {1, 2, 2}); }, {x}},
      {"leading slice", [](In t) { return slice(t, 1, 2); }, {x}},
      {"pad", [](In t) { return pad(t, {{0, 1}, {2, 0}, {1, 1}}, 7); }, {thin}},
      {"slice_update", [](In a, In b) { return slice_update(a, b, {0, 1, 0}); }, {x, thin}},
      {"take", [rows](In t) { return take(t, rows(t), 1); }, {x}},
      {"take_along_axis",
       [rows](In t) { return take_along_axis(t, reshape(rows(t), {1, 3, 1}), 2); },
       {x}},
      {"sort", [](In t) { return sort(t, 1).values; }, {x}},
      {"top_k", [](In t) { return top_k(t, 2).values; }, {x}},
      {"tril and triu", [](In t) { return std::array{tril(t), triu(t, 1)}; }, {x}},
      {"scatter_add", [rows](In a, In b) { return scatter_add(a, rows(a), b, 1); }, {x, y}},
  };
}

OpSamples transform_samples() {
  const Function product = [](In a, In b) { return sin(a) * b; };
  const Function rule = [](In a, In b, In /*y*/, In dy) {
    return std::array{dy * cos(a) * b, dy * sin(a)};
  };
  const std::vector inputs = {signed_values({5}, 9), signed_values({5}, 10)};
  return {{"custom_gradient", custom_gradient(product, rule), inputs},
          {"recompute", recompute(product), inputs}};
}

}  // namespace

OpSamples basic_op_samples() {
  OpSamples samples;
  for (const OpSamples& group : {unary_samples(), binary_samples(), reduction_samples(),
                                 arranging_samples(), transform_samples()}) {
    samples.insert(samples.end(), group.begin(), group.end());
  }
  return samples;
}

OpSamples all_op_samples() {
  OpSamples samples = basic_op_samples();
  for (const OpSamples& group : {window_op_samples(), learning_op_samples(), recurrent_op_samples(),
                                 attention_op_samples()}) {
    samples.insert(samples.end(), group.begin(), group.end());
  }
  return samples;
}

}  // namespace spool::testing
