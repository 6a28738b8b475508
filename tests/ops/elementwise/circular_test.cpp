// tan, the inverse circular functions and atan2. elementwise_test.cpp sweeps the values of the
// first four.
#include <spool/spool.h>

#include <cmath>
#include <limits>

#include "tests/support/check.h"
#include "tests/support/kernel_choice.h"

namespace circular_user {

using namespace spool;

// Plain numbers reach the C library.
// NOLINTBEGIN(performance-type-promotion-in-math-fn): as a user may write them
static_assert(std::is_same_v<decltype(tan(0.5) + asin(1) + acos(0.5F) + atan(1L)), double>);
static_assert(std::is_same_v<decltype(atan2(1.0, 2.0) + atan2(1, 2) + atan2(1.0F, 2)), double>);
// NOLINTEND(performance-type-promotion-in-math-fn)
static_assert(std::is_same_v<decltype(atan2(1, Tensor())), Tensor>);

}  // namespace circular_user

namespace spool::testing::circular {
namespace {

using In = const Tensor&;

constexpr double inf = std::numeric_limits<double>::infinity();

/// The slope of an elementwise function at each element.
Function slope(const Function& f) {
  return grad([f](In x) { return sum(f(x)); });
}

/// `f` must give `expected` at `x`, in a row long enough for vectors and in one too short.
void check_at(const Function& f, double x, double expected, DType dtype = DType::f32) {
  INFO("at ", x, " in ", to_string(dtype));
  for (const int64_t count : {1, 20}) {
    const Tensor y = f(full({count}, x, {.dtype = dtype, .device = device_under_test()}));
    CHECK(has_values(y, std::vector(count, expected), {dtype == DType::f32 ? 1e-6 : 2e-15}));
  }
}

TEST_CASE_TEMPLATE("atan2 matches the C library in every quadrant and on its edges", T, float,
                   double) {
  using Limits = std::numeric_limits<T>;
  std::vector<T> values;
  for (const T size : std::initializer_list<T>{0, Limits::denorm_min(), 1e-30, 0.3, 1, 1.1, 7, 1e30,
                                               Limits::max(), INFINITY, NAN}) {
    values.insert(values.end(), {size, -size});
  }
  std::vector<T> angles;
  for (const T y : values) {
    for (const T x : values) angles.push_back(std::atan2(y, x));
  }
  const Tensor row = to(tensor(values), device_under_test());
  const Tensor expected = tensor(angles, {row.numel(), row.numel()});
  for_each_simd_target([&] {
    const Tensor actual = atan2(unsqueeze(row, 1), row);
    CHECK(is_close(actual, expected, {4 * Limits::epsilon(), Limits::denorm_min()}));
    CHECK(is_close(sign(1 / actual), sign(1 / expected)));
  });
}

TEST_CASE("the second derivatives of asin and acos are right near 0 and at the ends") {
  const Tensor x = tensor<float>({1e-8F, -1e-20F, 1, -1});
  const auto second = [&](Tensor (*f)(Tensor)) {
    const Function first = grad([f](const Tensor& t) { return sum(f(t)); });
    return grad([&](const Tensor& t) { return sum(first(t)); })(x);
  };
  CHECK(has_values(second(asin), {1e-8, -1e-20, INFINITY, -INFINITY}, {1e-6, 0}));
  CHECK(has_values(second(acos), {-1e-8, 1e-20, -INFINITY, INFINITY}, {1e-6, 0}));
}

TEST_CASE("odd circular functions keep the sign of a zero") {
  for (Tensor (*const f)(Tensor) : {tan, asin, atan}) {
    check_at([f](In x) { return 1 / f(x); }, 0.0, inf);
    check_at([f](In x) { return 1 / f(x); }, -0.0, -inf);
  }
}

TEST_CASE("circular functions refuse integers") {
  const Tensor whole = ones({2}, {.dtype = DType::i32});
  CHECK_REFUSED(tan(whole), "tan", "i32");
  CHECK_REFUSED(atan2(whole, 1), "atan2", "i32");
}

TEST_CASE("the slopes of asin and acos keep their digits near 1") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const double gap = dtype == DType::f32 ? 0x1p-13 : 0x1p-28;
    const double steep = 1 / std::sqrt(gap * (2 - gap));
    check_at(slope(asin), 1 - gap, steep, dtype);
    check_at(slope(acos), gap - 1, -steep, dtype);
    check_at(slope(asin), 1, inf, dtype);
    check_at(slope(asin), 2, NAN, dtype);
  }
}

TEST_CASE("the slopes of atan and atan2 hold where squares would leave the dtype's range") {
  check_at(slope(atan), 0x1p70, 0x1p-140);
  check_at(slope(slope(atan)), 0x1p40, -0x1p-119);
  check_at(slope(slope(atan)), 0x1p-100, -0x1p-99);
  check_at(slope(slope(slope(atan))), 0, -2);
  check_at(slope(atan), -inf, 0);
  check_at(slope(slope(atan)), inf, 0);
  for (const double unit : {0x1p-1000, 0x1p-100, 1.0, 0x1p100, 0x1p1000}) {
    const DType dtype = std::abs(std::log2(unit)) > 100 ? DType::f64 : DType::f32;
    check_at(slope([=](In y) { return atan2(y, -4 * unit); }), 3 * unit, -0.16 / unit, dtype);
    check_at(slope([=](In x) { return atan2(3 * unit, x); }), -4 * unit, -0.12 / unit, dtype);
  }
}

TEST_CASE("atan2 is flat at the origin and at infinity, and passes a NaN on") {
  for (const double other : {0.0, inf}) {
    for (const Function& f : {Function([=](In y) { return atan2(y, other); }),
                              Function([=](In x) { return atan2(other, x); })}) {
      for (const double at : {0.0, -0.0, inf}) {
        check_at(slope(f), at, 0);
        check_at(slope(slope(f)), at, 0);
      }
      check_at(slope(f), NAN, NAN);
    }
  }
}

TEST_CASE("a circular function that is dropped sends back 0, to any order") {
  for (Tensor (*const f)(Tensor) : {tan, asin, acos, atan}) {
    const Function dropped = [f](In x) { return where(abs(x) < 0.5, f(x), x * 2); };
    for (const double at : {1.0, -3.0, inf, double{NAN}}) {
      check_at(slope(dropped), at, 2);
      check_at(slope(slope(dropped)), at, 0);
    }
  }
}

}  // namespace
}  // namespace spool::testing::circular
