// The tuned kernels of integers and bools, and casts. They must equal the portable ones to the bit.
#include <spool/arrange.h>
#include <spool/math.h>

#include <cmath>
#include <functional>

#include "tests/devices/cpu/product_cases.h"
#include "tests/devices/cpu/stream_check.h"

namespace spool::testing {
namespace {

/// Each side of each dtype's limits, and numbers that f64 would round onto a tie of f32.
Tensor edges_of_integers(DType dtype) {
  std::vector<int64_t> values = {0, 3, INT64_MIN, INT64_MAX};
  for (const int bit : {0, 7, 8, 24, 31, 32, 53, 54, 62}) {
    for (const int64_t step : {-1, 0, 1}) {
      const int64_t power = int64_t{1} << bit;
      values.insert(values.end(), {power + step, -power + step, power + (power >> 24) + step,
                                   -power - (power >> 24) + step});
    }
  }
  values.push_back(77);  // An odd count leaves a tail.
  Tensor edges;
  with_portable_kernels([&] { edges = cast(tensor(values), dtype); });
  return edges;
}

Tensor edges_of_floats(DType dtype) {
  std::vector<double> values = {0,      0.5,   0.999,    1.5, 254.9, 255.5, 2147483647.5,
                                1e-320, 1e300, INFINITY, NAN};
  for (int bit = 0; bit < 66; ++bit)
    values.insert(values.end(),
                  {std::ldexp(1, bit), std::ldexp(1 - 0x1p-24, bit), std::ldexp(1 - 0x1p-53, bit)});
  for (size_t i = 0, count = values.size(); i < count; ++i) values.push_back(-values[i]);
  return cast(tensor(values), dtype);
}

void check_same_as_portable(const std::function<Tensor()>& f) {
  Tensor expected;
  with_portable_kernels([&] { expected = f(); });
  for_each_vector_target([&] {
    Tensor actual;
    CHECK(paths_taken([&] { actual = f(); }).ends_with("simd"));
    CHECK(has_same_bits(actual, expected));
  });
}

TEST_CASE(
    "tuned integer functions wrap and compare as the portable ones do, under every broadcast") {
  using Zip = Tensor (*)(Operand, Operand);
  const std::vector<Zip> functions =
      {operator+, operator-, operator*, maximum, minimum, operator<, operator<=, equal, not_equal};
  for (const DType dtype : {DType::u8, DType::i32, DType::i64}) {
    INFO(to_string(dtype));
    const Tensor row = edges_of_integers(dtype);
    const Tensor column = unsqueeze(row, 1);
    const Tensor thin = slice(row, {2}, {5});
    for (const Zip f : functions) {
      check_same_as_portable([&] { return f(row, column); });
      check_same_as_portable([&] { return f(column, thin); });
      check_same_as_portable([&] { return f(row, flip(row, {0})); });
      check_same_as_portable([&] { return f(3, row); });
    }
    for (const auto f : std::vector<Tensor (*)(Tensor)>{operator-, abs, sign, relu})
      check_same_as_portable([&] { return f(row); });
    check_same_as_portable([&] { return clamp(row, 2, 200); });
  }
}

TEST_CASE("clamp keeps bounds of i64 that a double would round") {
  constexpr int64_t big = (int64_t{1} << 53) + 1;
  const Tensor x = edges_of_integers(DType::i64);
  for (const auto& [low, high] :
       {std::pair{-big, big}, {-big, 5}, {INT64_MIN, -big}, {0, INT64_MAX}}) {
    CHECK(has_same_bits(clamp(x, low, high), minimum(maximum(x, low), high)));
  }
}

TEST_CASE("tuned logic, tests of floats and clamps equal the portable ones") {
  const Tensor row = edges_of_integers(DType::i64) > 0;
  const Tensor column = unsqueeze(row, 1);
  check_same_as_portable([&] { return logical_not(row); });
  check_same_as_portable([&] { return logical_and(row, column); });
  check_same_as_portable([&] { return logical_or(row, column); });
  check_same_as_portable([&] { return not_equal(row, column); });
  check_same_as_portable([&] { return row < column; });
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Tensor x = edges_of_floats(dtype);
    check_same_as_portable([&] { return is_nan(x); });
    check_same_as_portable([&] { return is_finite(x); });
    check_same_as_portable([&] { return clamp(x, 0, 255); });
    check_same_as_portable([&] { return clamp(x, -INFINITY, 0); });
  }
}

TEST_CASE("tuned casts wrap, round and saturate as the portable ones do") {
  using enum DType;
  for (const DType from : {f32, f64, i32, i64, u8, boolean}) {
    const Tensor x = is_floating(from) ? edges_of_floats(from) : edges_of_integers(from);
    for (const DType to : {f32, f64, i32, i64, u8, boolean}) {
      INFO(to_string(from), " to ", to_string(to));
      if (from != to) check_same_as_portable([&] { return cast(x, to); });
    }
  }
}

TEST_CASE("integer results that are written past the cache equal the portable ones" *
          doctest::test_suite("full size")) {
  const Tensor x = cast(arange(13 << 20, {.dtype = DType::i32}), DType::u8);
  check_same_as_portable([&] { return x * x; });
  check_same_as_portable([&] { return x < 100; });
  check_same_as_portable([&] { return cast(x, DType::i32); });
  check_same_as_portable([&] { return cast(cast(slice(x, 0, 3 << 20), DType::i64), DType::f32); });
}

}  // namespace
}  // namespace spool::testing
