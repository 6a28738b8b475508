#include <spool/spool.h>

#include <cmath>
#include <functional>

#include "tests/support/check.h"

namespace spool::testing {
namespace {

/// sin, with a slope that is `factors` times the right one.
Function sine_with_slope(const Tensor& factors) {
  return custom_gradient([](const Tensor& x) { return sin(x); },
                         [factors](const Tensor& x, const Tensor& /*y*/, const Tensor& dy) {
                           return dy * cos(x) * factors;
                         });
}

Tensor ones_but_for(const Tensor& like, const Ints& index, double value) {
  return slice_update(ones_like(like), full({1, 1}, value, {.dtype = like.dtype()}), index);
}

GradientVerdict verdict_on(const Function& f, const Tensor& x) {
  return check_gradients(f, x).verdict;
}

TEST_CASE("the report pinpoints one wrong entry, in whole Jacobians and along directions") {
  for (const Shape& shape : {Shape{3, 4}, Shape{60, 70}}) {
    for (const DType dtype : {DType::f64, DType::f32}) {
      INFO(to_string(shape), " ", to_string(dtype));
      const Tensor x = random_tensor(shape, 1, dtype);
      CHECK(check_gradients(sine_with_slope(ones_like(x)), x).passed());
      const Function wrong = sine_with_slope(ones_but_for(x, {2, 1}, -1));
      const auto f = [&](const Tensor& a, const Tensor& b) { return a + wrong(b); };
      const GradientReport report = check_gradients(f, {x, x});
      const double slope = std::cos(slice(x, {2, 1}, {3, 2}).item());
      CHECK(report.verdict == GradientVerdict::wrong);
      CHECK(report.input == 1);
      CHECK(report.input_index == Ints{2, 1});
      CHECK(report.output_index == Ints{2, 1});
      CHECK(report.analytic == doctest::Approx(-slope));
      CHECK(report.numeric == doctest::Approx(slope).epsilon(1e-3));
      CHECK(to_string(report).starts_with("wrong gradient of order 1 for input 1 at [2,1]"));
    }
  }
}

TEST_CASE("an error of one part in ten thousand, or a NaN, is caught in f64") {
  const Tensor x = random_tensor({3, 4}, 2, DType::f64);
  for (const double factor : {1.0001, double{NAN}}) {
    CHECK(check_gradients(sine_with_slope(full_like(x, factor)), x).verdict ==
          GradientVerdict::wrong);
  }
  CHECK(check_gradients(sine_with_slope(full_like(x, 1.0001)), x, {.rtol = 1e-3}).passed());
}

TEST_CASE("a rule that is right only to first order fails at the second") {
  const Function f = custom_gradient(
      [](const Tensor& x) { return exp(x); },
      [](const Tensor& /*x*/, const Tensor& y, const Tensor& dy) { return dy * detach(y); });
  const Tensor x = tensor<double>({0.5, 1});
  CHECK(check_gradients(f, x).passed());
  const GradientReport report = check_gradients(f, x, {.order = 2});
  CHECK(report.verdict == GradientVerdict::wrong);
  CHECK(report.order == 2);
}

TEST_CASE("kinks, ties and jumps are told from wrong gradients") {
  const auto verdict = [](const Function& f, std::initializer_list<double> values) {
    return check_gradients(f, tensor<double>(values)).verdict;
  };
  const auto pool = [](const Tensor& x) {
    return max_pool(reshape(x, {1, 1, 2, 1}), {.window = {1, 2}});
  };
  CHECK(verdict(relu, {1, 0}) == GradientVerdict::not_smooth);
  CHECK(verdict(pool, {3, 3}) == GradientVerdict::not_smooth);
  CHECK(verdict([](const Tensor& x) { return floor(x); }, {2}) == GradientVerdict::not_smooth);
  CHECK(verdict(relu, {3e-6}) == GradientVerdict::passed);

  const Function wrong_too = [](const Tensor& x) {
    return relu(x) + sine_with_slope(tensor<double>({1, 2}))(x);
  };
  CHECK(verdict(wrong_too, {0, 1}) == GradientVerdict::wrong);
}

TEST_CASE("a rule that ignores or misuses its cotangent is wrong") {
  using In = const Tensor&;
  const Function energy = [](In x) { return sum(x * x); };
  const std::vector<Function> misuses = {
      [](In dy) { return ones_like(dy); }, [](In dy) { return abs(dy); },
      [](In dy) { return dy * dy; }, [](In dy) { return sign(dy); },
      [](In dy) { return clamp(dy, -1, 1); }};
  for (const DType dtype : {DType::f64, DType::f32}) {
    const Tensor x = random_tensor({5}, 4, dtype);
    for (const Function& used : misuses) {
      const Function f = custom_gradient(energy, [&](In t, In, In dy) { return 2 * t * used(dy); });
      CHECK(verdict_on(f, x) == GradientVerdict::wrong);
      CHECK(check_gradients(f, x, {.order = 2}).verdict == GradientVerdict::wrong);
    }

    // However little it adds to the gradient.
    const Function ignoring = custom_gradient(energy, [](In t, In, In) { return 2 * t; });
    const GradientReport report =
        check_gradients([&](In t) { return 1e20 * sum(t) + ignoring(t); }, x);
    CHECK(report.ignores_cotangent);
    CHECK(to_string(report).find("ignores its cotangent") != std::string::npos);

    // And where only the rule's own rule ignores it.
    const Function doubled =
        custom_gradient([](In t) { return 2 * t; }, [](In t, In, In) { return full_like(t, 2); });
    const Function f = custom_gradient(energy, [&](In t, In, In dy) { return doubled(t) * dy; });
    CHECK(check_gradients(f, x).passed());
    CHECK(check_gradients(f, x, {.order = 2}).verdict == GradientVerdict::wrong);
  }
}

TEST_CASE("scales and offsets neither hide a flipped sign nor fault a right rule") {
  using In = const Tensor&;
  using Use = std::function<std::vector<Tensor>(const Function&, In)>;
  const std::vector<std::pair<double, Use>> input_scales_and_uses = {
      {1, [](auto& f, In x) { return std::vector{1e-4 * sum(f(x))}; }},
      {1, [](auto& f, In x) { return std::vector{1e-25 * sum(f(x))}; }},
      {1, [](auto& f, In x) { return std::vector{1e25 * sum(f(x))}; }},
      {1, [](auto& f, In x) { return std::vector{100 + f(x)}; }},
      {1, [](auto& f, In x) { return std::vector{1e6 * exp(x), 1e-6 * f(x)}; }},
      {1, [](auto& f, In x) { return std::vector{concat({1e6 * exp(x), 1e-6 * f(x)}, 0)}; }},
      {1e-6, [](auto& f, In x) { return std::vector{f(1e6 * x)}; }},
      {1e-6, [](auto& f, In x) { return std::vector{f(x + 1) - std::sin(1)}; }},
      {1e6, [](auto& f, In x) { return std::vector{f(1e-6 * x)}; }},
  };
  for (const int64_t count : {7, 1500}) {
    for (const DType dtype : {DType::f64, DType::f32}) {
      for (std::size_t i = 0; i < input_scales_and_uses.size(); ++i) {
        INFO("use ", i, " of ", count, " in ", to_string(dtype));
        const Tensor x = random_tensor({count}, 5, dtype) * input_scales_and_uses[i].first;
        const auto verdict = [&](double factor) {
          const Function sine = sine_with_slope(full_like(x, factor));
          return verdict_on([&](In t) { return input_scales_and_uses[i].second(sine, t); }, x);
        };
        CHECK(verdict(1) == GradientVerdict::passed);
        CHECK(verdict(-1) == GradientVerdict::wrong);
        if (dtype == DType::f32) continue;
        CHECK(verdict(1.01) == GradientVerdict::wrong);
        CHECK(verdict(0) == GradientVerdict::wrong);
      }
    }
  }
}

TEST_CASE("a gradient that rounding drowns is not passed in f32, and is decided in f64") {
  for (const double factor : {1, -1}) {
    const auto f = [&](const Tensor& x) {
      const Tensor faint = slice(x, 4, 8);
      return 1e5 * sum(exp(slice(x, 0, 4))) +
             1e-5 * sum(sine_with_slope(full_like(faint, factor))(faint));
    };
    const GradientReport single = check_gradients(f, random_tensor({8}, 6));
    CHECK(single.verdict == GradientVerdict::inconclusive);
    CHECK(to_string(single).ends_with("check it in f64"));
    CHECK(verdict_on(f, random_tensor({8}, 6, DType::f64)) ==
          (factor == 1 ? GradientVerdict::passed : GradientVerdict::wrong));
  }
}

TEST_CASE("a net full of kinks is not wrong in f32, unless its rule is") {
  for (const uint64_t seed : {1, 2}) {
    const std::vector inputs = {random_tensor({4, 16, 16, 8}, seed),
                                random_tensor({3, 3, 8, 4}, seed + 10)};
    const auto report_with = [&](double factor) {
      const Function gate = custom_gradient(
          [](const Tensor& x) { return x; },
          [factor](const Tensor&, const Tensor&, const Tensor& dy) { return dy * factor; });
      const auto f = [&](const Tensor& x, const Tensor& filter) {
        return sum(relu(batch_norm(gate(conv(x, filter)), ones({4}), zeros({4}))));
      };
      return check_gradients(f, inputs);
    };
    const GradientReport right = report_with(1);
    CHECK(right.verdict != GradientVerdict::wrong);
    CHECK((right.passed() || to_string(right).ends_with("check it in f64")));
    CHECK(report_with(-1).verdict == GradientVerdict::wrong);
  }
}

TEST_CASE("a gradient of zero passes, whatever rounding leaves of it") {
  for (const DType dtype : {DType::f64, DType::f32}) {
    const Tensor x = random_tensor({8, 3}, 7, dtype);
    const Tensor bias = random_tensor({3}, 8, dtype);
    const auto normed = [&](const Tensor& b) { return batch_norm(x + b, bias, bias); };
    CHECK(verdict_on(normed, bias) == GradientVerdict::passed);
    CHECK(verdict_on([](const Tensor& t) { return sum(softmax(t)) - 8; }, x) ==
          GradientVerdict::passed);
  }
}

TEST_CASE("stairs, whether of rounding or of the function, do not fault a right rule") {
  const Function offset = [](const Tensor& x) { return sin(x) + ((x + 1e6) - 1e6); };
  const Function stairs = [](const Tensor& x) { return floor(255 * x) * x; };
  for (const Function& f : {offset, stairs}) {
    for (const int64_t count : {20, 2000}) {
      CHECK(verdict_on(f, random_tensor({count}, 9, DType::f64)) == GradientVerdict::passed);
      CHECK(verdict_on(f, random_tensor({count}, 9)) != GradientVerdict::wrong);
    }
  }
}

TEST_CASE("kinks at half of a large input do not hide a wrong rule") {
  const Tensor x = relu(random_tensor({2000}, 10, DType::f64));
  for (const double factor : {1.0, 1.01}) {
    const Function sine = sine_with_slope(full_like(x, factor));
    CHECK(verdict_on([&](const Tensor& t) { return sum(relu(t) + sine(t)); }, x) ==
          (factor == 1 ? GradientVerdict::not_smooth : GradientVerdict::wrong));
  }
}

TEST_CASE("a masked output is passed over, but an overflow neither passes nor is wrong") {
  const Tensor mask = tensor<double>({0, -INFINITY});
  const Tensor x = tensor<double>({1, 1000});
  CHECK(verdict_on([&](const Tensor& t) { return t * t + mask; }, x) == GradientVerdict::passed);
  const Function overflowing = [](const Tensor& t) { return sum(exp(t)); };
  CHECK(verdict_on(overflowing, x) == GradientVerdict::not_smooth);
}

TEST_CASE("a step that leaves the function's domain is set aside") {
  const auto f = [](const Tensor& x) { return cholesky(x - 1); };
  CHECK(check_gradients(f, tensor<double>({1 + 1e-6}, {1, 1})).passed());
}

TEST_CASE("a given step is used") {
  const auto f = [](const Tensor& x) { return x * x * x; };
  const GradientReport report = check_gradients(f, scalar(1.0), {.step = 0.5, .atol = 1});
  CHECK(report.numeric == doctest::Approx(3.25));
  CHECK_REFUSED(check_gradients(f, scalar(1.0), {.order = 3}), "order", "3");
  CHECK_REFUSED(check_gradients(f, scalar(1.0), {.step = -1}), "step", "-1");
  CHECK_REFUSED(check_gradients(f, scalar(1)), "check_gradients", "f64");
}

TEST_CASE("a model's parameters are checked by name, and left as they were") {
  const ParameterStore store({.dtype = DType::f64});
  const Sequential model{Linear(store.root() / "first", 3, 4), BatchNorm(store.root() / "norm", 4),
                         Dropout(store.root() / "drop")};
  const Tensor x = random_tensor({5, 3}, 3, DType::f64);
  const TensorMap before = store.values();
  const auto loss = [&] { return sum(sin(model(x, Mode::train))); };
  CHECK(check_gradients(loss, store.trainable(), {.order = 2}).passed());
  for (const auto& [name, value] : store.values()) CHECK(has_same_bits(value, before.at(name)));

  const auto leaky = [&] { return loss() + sum(detach(store.at("norm.bias").value())); };
  CHECK(check_gradients(leaky, store.trainable()).input_name == "norm.bias");
}

TEST_CASE("second derivatives of a saturated softmax are never called wrong") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const double sharpness : {10, 30, 100}) {
      const Tensor x = Generator(3).normal({3, 4}, 0, 1, {.dtype = dtype});
      const auto f = [&](const Tensor& t) { return softmax(t * sharpness); };
      CHECK(check_gradients(f, x, {.order = 2}).verdict != GradientVerdict::wrong);
    }
  }
}

}  // namespace
}  // namespace spool::testing
