// The vector functions of f64, against the C library's in long double.
#include <spool/arrange.h>
#include <spool/compile.h>
#include <spool/math.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numbers>

#include "ops/elementwise/elementwise.h"
#include "tests/devices/cpu/product_cases.h"
#include "tests/devices/cpu/stream_check.h"

namespace spool::testing {
namespace {

using Exact = long double;
using DoubleLimits = std::numeric_limits<double>;

/// Both signs of every size, the special values, dense runs up to where exp overflows, and the
/// neighbours of 1 and of multiples of pi / 2.
std::vector<double> doubles_of_every_size() {
  std::vector<double> values = {0, DoubleLimits::infinity(), DoubleLimits::quiet_NaN(),
                                DoubleLimits::max(), DoubleLimits::denorm_min()};
  for (int step = -1074; step < 1024; ++step)
    values.push_back(std::ldexp(1.3 + std::sin(step) / 4, step));
  for (int step = 1; step < 1000; ++step) {
    for (const double gap : {0.00101, 0.0403, 0.751}) values.push_back(step * gap);
  }
  for (int step = 1; step < 56; ++step) {
    const Exact turns = std::floor(std::pow(1.7, step));
    values.insert(values.end(), {1 + std::ldexp(1, -step), 1 - std::ldexp(1, -step),
                                 static_cast<double>(turns * std::numbers::pi_v<Exact> / 2)});
  }
  for (size_t i = 0, count = values.size(); i < count; ++i) values.push_back(-values[i]);
  return values;
}

/// Infinite for the wrong NaN, infinity or sign of zero. `scale` stands in for a smaller result.
double ulps_between(double actual, Exact exact, double scale) {
  const auto rounded = static_cast<double>(exact);
  if (std::isnan(rounded) && std::isnan(actual)) return 0;
  if (exact == 0 || !std::isfinite(rounded) || !std::isfinite(actual)) {
    return actual == rounded && std::signbit(actual) == std::signbit(rounded) ? 0 : INFINITY;
  }
  const int exponent = std::ilogb(std::max({std::fabs(rounded), scale, DoubleLimits::min()}));
  return static_cast<double>(std::fabs(actual - exact) / std::ldexp(Exact{1}, exponent - 52));
}

/// `f` must be within `most` ulp on each SIMD target, and give an element the same bits anywhere.
void check_ulps(
    const Function& f, const std::function<Exact(Exact)>& exact, double most,
    const std::function<double(double)>& scale = [](double) { return 0; }) {
  static const std::vector<double> xs = doubles_of_every_size();
  const Tensor x = tensor(xs, std::ssize(xs));
  std::vector<Exact> expected(xs.size());
  std::ranges::transform(xs, expected.begin(), exact);
  for_each_vector_target([&] {
    Tensor y;
    CHECK(paths_taken([&] { y = f(x); }).ends_with("simd"));
    const std::vector<double> ys = y.to_vector<double>();
    std::pair<double, double> worst;
    for (size_t i = 0; i < xs.size(); ++i) {
      const double error = ulps_between(ys[i], expected[i], scale(xs[i]));
      if (error > worst.first) worst = {error, xs[i]};
    }
    CHECK_MESSAGE(worst.first <= most, "at ", worst.second);
    const auto from_third = [](const Tensor& t) { return slice(t, {3}, {t.numel()}); };
    CHECK(is_close(f(from_third(x)), from_third(y), exactly));
  });
}

Exact exact_sigmoid(Exact x) { return 1 / (1 + std::exp(-x)); }
Exact exact_chance_below(Exact x) { return std::erfc(-x / std::numbers::sqrt2_v<Exact>) / 2; }
/// Keeps an infinity times 0 from being NaN.
Exact finite(Exact x) { return std::isinf(x) ? std::copysign(1e400L, x) : x; }

TEST_CASE("tuned f64 functions are within a few ulp over the whole range") {
#define CHECK_ULPS(name, most)                                                                \
  SUBCASE(#name) {                                                                            \
    check_ulps([](const Tensor& x) { return name(x); }, [](Exact x) { return std::name(x); }, \
               most);                                                                         \
  }
  CHECK_ULPS(exp, 1.5)
  CHECK_ULPS(expm1, 2)
  CHECK_ULPS(log, 1.5)
  CHECK_ULPS(log1p, 2)
  CHECK_ULPS(sin, 2.5)
  CHECK_ULPS(cos, 2.5)
  CHECK_ULPS(tan, 4)
  CHECK_ULPS(asin, 3)
  CHECK_ULPS(acos, 3)
  CHECK_ULPS(atan, 2)
  CHECK_ULPS(tanh, 3)
  CHECK_ULPS(erf, 2)
  CHECK_ULPS(ceil, 0)
#undef CHECK_ULPS
  SUBCASE("round") {
    check_ulps([](const Tensor& x) { return round(x); }, [](Exact x) { return std::rint(x); }, 0);
  }
  SUBCASE("atan2") {
    for (const double y : {0.0, 1e-300, -0.7, 1e300}) {
      check_ulps([=](const Tensor& x) { return atan2(y, x); },
                 [=](Exact x) { return std::atan2(Exact{y}, x); }, 2.5);
    }
  }
}

TEST_CASE("tuned f64 activations and their slopes are within a few ulp, far into their tails") {
  check_ulps(sigmoid, exact_sigmoid, 3);
  check_ulps(softplus, [](Exact x) { return x > 100 ? x : std::log1p(std::exp(x)); }, 3);
  check_ulps(gelu, [](Exact x) { return finite(x) * exact_chance_below(x); }, 5);
  // As in the portable kernel, a subnormal gate has few digits for x to multiply.
  const auto coarse_gate = [](double x) { return std::fabs(x) * DoubleLimits::min(); };
  check_ulps(silu, [](Exact x) { return finite(x) * exact_sigmoid(x); }, 3, coarse_gate);

  // The slope is a sum whose terms cancel near -0.75, so its error is measured against one of them.
  // Adding 0 drops the sign of an underflow, which such a sum does not keep.
  const auto gelu_slope = [](Exact x) {
    return exact_chance_below(x) +
           finite(x) * std::exp(x * x / -2) / std::sqrt(2 * std::numbers::pi_v<Exact>);
  };
  check_ulps([](const Tensor& x) { return detail::gelu_grad(1, x) + 0.0; }, gelu_slope, 5,
             exact_chance_below);
  check_against_portable(silu, {tensor(doubles_of_every_size())}, "simd", {2e-15, 1e-14});
}

TEST_CASE("tuned f64 powers and their slopes are within a few ulp over the whole range") {
  for (const double n : {0.0, 1.0, 2.0, 3.0, 4.0, -1.0, -2.0, -4.0, 0.5, -0.5, 5.0, -6.0, 2.5, 0.01,
                         -63.3, 900.0, DoubleLimits::infinity(), DoubleLimits::quiet_NaN()}) {
    INFO("exponent ", n);
    const Function f = [=](const Tensor& x) { return pow(x, n); };
    check_ulps(f, [=](Exact x) { return std::pow(x, Exact{n}); }, n == -4 ? 6 : 3);
    check_against_portable(f, {tensor(doubles_of_every_size())}, "portable simd", {1e-15, 1e-320});
  }
  for (const double base : {-2.0, 0.99, 10.0}) {
    check_ulps([=](const Tensor& n) { return pow(base, n); },
               [=](Exact n) { return std::pow(Exact{base}, n); }, 3);
  }
}

TEST_CASE("tuned f64 powers of whole numbers are exact where f64 holds them") {
  const Tensor bases = reshape(arange(23, {.dtype = DType::f64}) - 11, {-1, 1});
  const Tensor exponents = arange(16, {.dtype = DType::f64});
  Tensor expected;
  with_portable_kernels([&] { expected = pow(bases, exponents); });
  for_each_simd_target([&] { CHECK(has_same_bits(pow(bases, exponents), expected)); });
}

TEST_CASE("a power has the same bits whether its exponent is a number or one of many") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Tensor x = random_tensor(37, 1, dtype, 0.1, 9);
    const std::vector<double> exponents = {3, -2, 0.5, 5, 2.5, 900};
    const Tensor all = pow(unsqueeze(x, 1), cast(tensor(exponents), dtype));
    for (int i = 0; i < std::ssize(exponents); ++i) {
      CHECK(has_same_bits(flatten(slice(all, {0, i}, {37, i + 1})), pow(x, exponents[i])));
    }
  }
}

TEST_CASE("tuned f64 functions have the same bits on any number of threads, and compiled") {
  const Function f = [](const Tensor& x) { return pow(gelu(sin(exp(x))), 3) + tanh(x); };
  const Tensor x = random_tensor(300007, 1, DType::f64, -40, 40);
  check_bits_across_threads(f, {x});
  CHECK(has_same_bits(compile(f)(x), f(x)));
}

}  // namespace
}  // namespace spool::testing
