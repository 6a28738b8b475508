#include <spool/spool.h>

#include "tests/support/check.h"

namespace spool::testing {
namespace {

Tensor doubles(std::initializer_list<double> values) {
  return to(tensor<double>(values), device_under_test());
}

Tensor cube(const Tensor& x) { return x * x * x; }

TEST_CASE("grad nests to any order") {
  const auto fifth_power = [](const Tensor& x) { return cube(x) * x * x; };
  Function derivative = fifth_power;
  for (const double expected : {80, 160, 240, 240, 120, 0}) {
    derivative = grad(derivative);
    CHECK(has_values(derivative(doubles({2})), {expected}));
  }
}

TEST_CASE("a Function may be an overloaded name, or take nothing") {
  CHECK(has_values(grad(sin)(doubles({0})), {1}));
  CHECK(has_values(grad(mean)(doubles({3, 4})), {0.5, 0.5}));
  const Function constant = [] { return doubles({7}); };
  CHECK(has_values(constant(), {7}));
  CHECK(grad(cube)({doubles({1})}).size() == 1);
  CHECK_REFUSED(Function(cube)(), "0 tensors");
}

TEST_CASE("nested gradients do not confuse their inputs") {
  const auto outer = [](const Tensor& x) {
    return x * grad([&](const Tensor& y) { return x + y; })(x);
  };
  CHECK(has_values(grad(outer)(doubles({5})), {1}));
}

TEST_CASE("an unused input gets zeros") {
  const auto f = [](const Tensor& a, const Tensor& /*b*/) { return 3 * a; };
  const std::vector<Tensor> gradients = grad(f)({doubles({1}), doubles({4, 5})});
  CHECK(has_values(gradients[0], {3}));
  CHECK(has_values(gradients[1], {0, 0}));
  CHECK(has_values(grad(grad([](const Tensor& a) { return 3 * a; }))(doubles({1})), {0}));
}

TEST_CASE("grad takes a cotangent, and value_and_grad gives the value too") {
  const auto [value, gradient] = value_and_grad(cube, doubles({1, 10}))(doubles({1, 2}));
  CHECK(has_values(value, {1, 8}));
  CHECK(has_values(gradient, {3, 120}));
  CHECK_REFUSED(grad(cube)(doubles({1, 2})), "grad", "[2]", "cotangent");
  CHECK_REFUSED(grad(cube)({doubles({1}), doubles({1})}), "2 tensors");
}

TEST_CASE("a pullback can be called again") {
  const auto [value, pullback] =
      vjp([](const Tensor& x) { return relu(cube(x)); }, doubles({1, 2}));
  for (int repeat = 0; repeat < 2; ++repeat) {
    CHECK(has_values(pullback(doubles({1, 0})), {3, 0}));
    CHECK(has_values(pullback(doubles({0, 1})), {0, 12}));
  }
  CHECK(has_values(value, {1, 8}));
}

TEST_CASE("jvp pushes a tangent forward, and refuses a rule that would lose it") {
  const auto f = [](const Tensor& x) { return sqrt(cumsum(x, 0)); };
  CHECK(has_values(jvp(f, doubles({1, 3}), doubles({2, 6})).second, {1, 2}));
  CHECK_REFUSED(jvp(f, doubles({1, 3}), doubles({2})), "jvp", "f64[1]");
  const Function opaque = custom_gradient(
      cube, [](const Tensor& /*x*/, const Tensor& /*y*/, const Tensor& dy) { return detach(dy); });
  CHECK_REFUSED(jvp(opaque, doubles({1}), doubles({1})), "custom_gradient", "jvp");
}

TEST_CASE("jacobian and hessian give whole matrices") {
  const auto f = [](const Tensor& x) { return cumsum(square(x), 0); };
  const Tensor matrix = jacobian(f)(doubles({1, 2, 3}));
  CHECK(matrix.shape() == Shape{3, 3});
  CHECK(has_values(matrix, {2, 0, 0, 2, 4, 0, 2, 4, 6}));
  const auto g = [](const Tensor& x) { return sum(cube(x)) + square(sum(x)); };
  CHECK(has_values(hessian(g)(doubles({1, 2})), {8, 2, 2, 14}));
}

TEST_CASE("custom_gradient replaces a rule") {
  const Function straight_through = custom_gradient(
      [](const Tensor& x) { return floor(x); },
      [](const Tensor& /*x*/, const Tensor& /*y*/, const Tensor& dy) { return dy; });
  const auto f = [&](const Tensor& x) { return square(straight_through(x)); };
  CHECK(has_values(grad(f)(doubles({2.5})), {4}));

  const auto captures = [](const Tensor& w) {
    return custom_gradient([&](const Tensor& x) { return x * w; }, cube)(doubles({1}));
  };
  CHECK_REFUSED(grad(captures)(doubles({1})), "custom_gradient", "not one of its inputs");
}

TEST_CASE("recompute gives the same gradients from less memory") {
  const Parameter w("w", full({20000}, 0.5, {.device = device_under_test()}));
  const Function block = [&](Tensor x) {
    for (int layer = 0; layer < 10; ++layer) x = tanh(x * w.value());
    return x;
  };
  const auto run = [&](const Function& f) {
    const int64_t before = memory_stats(device_under_test()).live_bytes;
    Tape tape({w});
    const Tensor loss = sum(f(f(w.value())));
    const int64_t held = memory_stats(device_under_test()).live_bytes - before;
    return std::pair{held, tape.gradient(loss)[w]};
  };
  const auto [plain_bytes, plain] = run(block);
  const auto [lean_bytes, lean] = run(recompute(block));
  CHECK(is_close(lean, plain));
  CHECK(lean_bytes < plain_bytes / 10);
}

TEST_CASE("recompute replays random draws, and changes state once") {
  const Tensor x = ones({64}, {.device = device_under_test()});
  const auto run = [&](bool recomputed) {
    const Generator random(7);
    const Function noisy = [&](const Tensor& t) { return sum(dropout(t * t, 0.5, random)); };
    const Tensor gradient = grad(recomputed ? recompute(noisy) : noisy)(x);
    return std::pair{gradient, random.state().value()};
  };
  CHECK(has_same_bits(run(true).first, run(false).first));
  CHECK(has_same_bits(run(true).second, run(false).second));
}

}  // namespace
}  // namespace spool::testing
