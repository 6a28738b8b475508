#include <spool/spool.h>

#include "tests/support/check.h"
#include "tests/support/kernel_choice.h"

namespace spool::testing {
namespace {

TEST_CASE("jvp runs its function once, and its memory does not grow with the function's length") {
  const Tensor x = to(random_tensor({1000}, 1), device_under_test());
  const auto peak_for = [&](int steps) {
    int calls = 0;
    const auto chain = [&](Tensor y) {
      ++calls;
      for (int step = 0; step < steps; ++step) y = tanh(y * y + x);
      return y;
    };
    const int64_t peak = peak_of([&] { jvp(chain, x, x); }, x.device());
    CHECK(calls == 1);
    return peak;
  };
  CHECK(peak_for(300) == peak_for(3));
}

TEST_CASE("nested calls of jvp keep their tangents apart") {
  const Tensor one = tensor<double>({1});
  // d/dx (x * d/dy (x + y)) is 1, and 2 if the two are confused.
  const auto outer = [&](const Tensor& x) {
    return x * jvp([&](const Tensor& y) { return x + y; }, one, one).second;
  };
  CHECK(has_values(jvp(outer, one, one).second, {1}));
  const auto slope = [&](const Function& f) -> Function {
    return [=](const Tensor& x) { return jvp(f, x, one).second; };
  };
  CHECK(is_close(slope(slope(slope(Function(sin))))(one), -cos(one)));
}

TEST_CASE("jvp sees the gradient of a tape that was opened before it") {
  const Parameter w("w", tensor<double>({2}));
  Tape tape({w});
  const auto slope = [&](const Tensor& x) { return tape.gradient(exp(w.value() * x))[w]; };
  CHECK(has_values(jvp(slope, tensor<double>({1}), tensor<double>({1})).second, {3 * std::exp(2)}));
}

TEST_CASE("the function of jvp may read values, and fails only if a result lacks its tangent") {
  const Function opaque =
      custom_gradient([](const Tensor& x) { return x; },
                      [](const Tensor&, const Tensor&, const Tensor& dy) { return detach(dy); });
  double logged = 0;
  const auto f = [&](const Tensor& x) {
    logged = sin(opaque(x)).item();
    logdet(reshape(x - x, {1, 1}));
    return x.item() > 0 ? x * x : -x;
  };
  CHECK(has_values(jvp(f, tensor<double>({3}), tensor<double>({1})).second, {6}));
  CHECK(logged == doctest::Approx(std::sin(3)));
}

TEST_CASE("a loop of slice updates stays in place under jvp and vmap") {
  const Tensor x = random_tensor({200, 50}, 1);
  const Function fill = [](const Tensor& rows) {
    Tensor y = rows * 2;
    for (int row = 0; row < 200; ++row)
      y = slice_update(std::move(y), slice(rows, row, row + 1), {row, 0});
    return y;
  };
  const auto copies_in = [](const auto& work) {
    const kernels::PathLog log;
    work();
    return log.paths().size();
  };
  const std::size_t plain = copies_in([&] { fill(x); });
  CHECK(copies_in([&] { CHECK(has_same_bits(jvp(fill, x, x).second, x)); }) < 2 * plain + 20);
  CHECK(copies_in([&] { CHECK(has_same_bits(vmap(fill)(unsqueeze(x, 0)), unsqueeze(x, 0))); }) <
        plain + 20);
}

}  // namespace
}  // namespace spool::testing
