#include <spool/arrange.h>
#include <spool/random.h>
#include <spool/reduce.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "devices/portable/rules/philox.h"
#include "tests/ops/decomposition.h"
#include "tests/support/kernel_choice.h"

namespace spool::testing {
namespace {

constexpr int64_t many_draws = 40000;

/// Whether the share of `hits` is within four standard errors of `probability`.
Outcome happens_with(const Tensor& hits, double probability) {
  const double error =
      std::sqrt(probability * (1 - probability) / static_cast<double>(hits.numel()));
  return has_values(mean(cast(hits, DType::f64)), {probability}, {0, 4 * error});
}

TEST_CASE("Philox gives its authors' known answers") {
  const portable::PhiloxBlock of_zeros = portable::philox({0, 0}, 0);
  CHECK(of_zeros.low == 0xe169c58d'6627e8d5);
  CHECK(of_zeros.high == 0x9b00dbd8'bc57ac4c);
  const portable::PhiloxBlock of_pi =
      portable::philox({0x85a308d3'243f6a88, 0x03707344'13198a2e}, 0x299f31d0'a4093822);
  CHECK(of_pi.low == 0x94fdcceb'd16cfe09);
  CHECK(of_pi.high == 0x24126ea1'5001e420);

  const Tensor first = Generator(0).uniform(2, 0, 1, {.dtype = DType::f64});
  CHECK(has_values(first, {0x0.e169c58d'6627e8d5p0, 0x0.9b00dbd8'bc57ac4cp0}));
}

TEST_CASE("normal numbers are the Box-Muller transform of the uniform ones") {
  const TensorOptions wide = {.dtype = DType::f64};
  const Tensor uniform = Generator(3).uniform({500, 2}, 0, 1, wide);
  const Tensor normal = Generator(3).normal({500, 2}, 0, 1, wide);
  const std::vector<Tensor> fractions = split(uniform, 2, 1);
  const Tensor radius = sqrt(-2 * log(1 - fractions[0]));
  const Tensor angle = (fractions[1] - 0.5) * (std::numbers::pi / 2);
  const Tolerance rounding = {1e-14, 1e-15};
  CHECK(is_close(max(abs(normal), 1, {.keepdims = true}), radius * cos(angle), rounding));
  CHECK(is_close(min(abs(normal), 1, {.keepdims = true}), radius * abs(sin(angle)), rounding));
}

TEST_CASE("draws have the same bits on every device and any number of threads") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const auto draw = [&](Device device) {
      const Generator generator(7);
      const TensorOptions options = {.dtype = dtype, .device = device};
      return stack({generator.uniform(4001, -2, 3, options), generator.normal(4001, 1, 3, options),
                    dropout(ones(4001, options), 0.3, generator)});
    };
    Tensor expected;
    with_threads(1, [&] { expected = draw(Device::cpu()); });
    with_threads(3, [&] { CHECK(has_same_bits(draw(device_under_test()), expected)); });
  }
}

TEST_CASE("a generator advances, shares its position with copies, and resumes from its state") {
  const Generator generator(1);
  const std::vector<Generator> copies(2, generator);
  const Tensor first = copies[0].uniform(5);
  const Parameter saved("saved", generator.state().value());
  const Tensor second = copies[1].uniform(5);
  CHECK(!is_close(first, second));
  CHECK(has_values(generator.state().value(), {1, 2}));
  CHECK(has_same_bits(Generator(saved).uniform(5), second));
}

TEST_CASE("neighbouring seeds, streams and elements are independent") {
  const auto heads = [](int64_t seed, uint64_t stream) {
    return Generator(Parameter("state", tensor<int64_t>({seed, 0})), stream).normal(many_draws) > 0;
  };
  CHECK(happens_with(equal(heads(0, 0), heads(1, 0)), 0.5));
  CHECK(happens_with(equal(heads(0, 0), heads(0, 1)), 0.5));
  CHECK(happens_with(equal(heads(1, 0), heads(0, 1)), 0.5));
  const std::vector<Tensor> pairs = split(reshape(heads(0, 0), {-1, 2}), 2, 1);
  CHECK(happens_with(equal(pairs[0], pairs[1]), 0.5));
}

TEST_CASE("draws follow their distributions") {
  const Generator generator(5);
  const Tensor uniform = generator.uniform(many_draws, -1, 3);
  const Tensor normal = generator.normal(many_draws, 10, 2);
  for (const double z : {-3.0, -1.0, 0.0, 0.5, 2.0}) {
    CHECK(happens_with(normal < 10 + 2 * z, std::erfc(-z / std::numbers::sqrt2) / 2));
    CHECK(happens_with(uniform < z, std::max(0.0, (z + 1) / 4)));
  }
  const Tensor dice = generator.integers(many_draws, 0, 6);
  for (int face = 0; face < 6; ++face) CHECK(happens_with(equal(dice, face), 1.0 / 6));
  constexpr int64_t third = int64_t{1} << 61;
  CHECK(happens_with(generator.integers(many_draws, 0, 3 * third) < third, 1.0 / 3));
}

TEST_CASE("integers take any range and dtype") {
  const Tensor signs = Generator(5).integers(many_draws, -1, 2, {.dtype = DType::i32});
  CHECK(signs.dtype() == DType::i32);
  for (const int value : {-1, 0, 1}) CHECK(happens_with(equal(signs, value), 1.0 / 3));
  CHECK(happens_with(Generator(5).integers(many_draws, INT64_MIN, INT64_MAX) < 0, 0.5));
}

TEST_CASE("rounding never reaches the end of a uniform range") {
  const float high = std::nextafter(1.0F, 2.0F);
  CHECK(has_values(max(Generator(1).uniform(100, 1, high)), {1}, {}));
}

TEST_CASE("permutations hold each number once, in any place alike") {
  const Generator generator(2);
  const std::vector<int64_t> order = generator.permutation(50).to_vector<int64_t>();
  CHECK(std::ranges::is_permutation(order, arange(50).to_vector<int64_t>()));
  std::vector<Tensor> shuffles(2000);
  for (Tensor& shuffle : shuffles) shuffle = generator.permutation(3);
  for (const Tensor& place : split(stack(shuffles), 3, 1)) {
    CHECK(happens_with(equal(place, 0), 1.0 / 3));
  }
  CHECK(generator.permutation(0).shape() == Shape(0));
  CHECK(generator.normal({2, 0}).shape() == Shape(2, 0));
}

TEST_CASE("dropout zeroes at its rate and scales the rest, in values and gradients") {
  const Generator generator(4);
  const Tensor x = placed(ones(many_draws));
  const auto drop = [&](Tensor t) { return dropout(t, 0.75, generator); };
  const auto [y, dx] = value_and_grad(drop, x)(x);
  CHECK(happens_with(equal(y, 0), 0.75));
  CHECK(happens_with(equal(y, 4), 0.25));
  CHECK(has_same_bits(dx, y));
  CHECK(has_same_bits(dropout(x, 0, generator), x));
  CHECK(has_same_bits(dropout(x, 1, generator), zeros_like(x)));
}

TEST_CASE("a refused draw leaves the generator where it was") {
  const Generator generator(1);
  CHECK_REFUSED(generator.uniform(1, 2, 1), "uniform", "[2, 1)");
  CHECK_REFUSED(generator.uniform(1, 0, 1e300), "finite", "f32");
  CHECK_REFUSED(generator.normal(1, 0, -1), "deviation", "-1");
  CHECK_REFUSED(generator.normal(1, 0, 1, {.dtype = DType::i32}), "dtype", "integers");
  CHECK_REFUSED(generator.integers(1, 2, 2), "[2, 2)", "empty");
  CHECK_REFUSED(generator.integers(1, 0, 257, {.dtype = DType::u8}), "256", "u8");
  CHECK_REFUSED(generator.permutation(257, {.dtype = DType::u8}), "256", "u8");
  CHECK_REFUSED(generator.permutation(-1), "count", "-1");
  CHECK_REFUSED(dropout(ones(2), NAN, generator), "dropout", "rate");
  CHECK(has_values(generator.state().value(), {1, 0}));
  CHECK_REFUSED(Generator(Parameter("noise", zeros(2))), "noise", "i64[2]");
}

}  // namespace
}  // namespace spool::testing
