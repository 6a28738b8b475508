// The tuned elementwise kernels, copies and optimiser steps.
#include <spool/arrange.h>
#include <spool/math.h>

#include <cmath>
#include <limits>

#include "core/tensor_access.h"
#include "devices/kernels/random.h"
#include "devices/kernels/update.h"
#include "ops/shared/building_blocks.h"
#include "tests/devices/cpu/stream_check.h"

namespace spool::testing {
namespace {

using OfOne = Tensor (*)(Tensor);
using OfTwo = Tensor (*)(Operand, Operand);

/// Both signs of every size of f32, the special values, and a dense run where most work happens.
Tensor floats_of_every_size() {
  using Limits = std::numeric_limits<float>;
  std::vector<float> values = {0, Limits::infinity(), Limits::quiet_NaN(), Limits::max()};
  for (int step = 0; step < 1900; ++step) values.push_back(std::pow(1.106, step) * 1.5e-45);
  for (int step = 1; step < 2100; ++step) values.push_back(static_cast<float>(step) * 0.0503F);
  for (size_t i = 0, count = values.size(); i < count; ++i) values.push_back(-values[i]);
  return tensor(values, std::ssize(values));
}

TEST_CASE("tuned functions of one tensor are within a few ulp over the whole range") {
  const Tensor x = floats_of_every_size();
  const std::vector<OfOne> functions = {abs,   sign, floor, relu, sqrt,    exp,   expm1,   log,
                                        log1p, sin,  cos,   tanh, sigmoid, erf,   gelu,    silu,
                                        tan,   asin, acos,  atan, ceil,    round, softplus};
  for (size_t i = 0; i < functions.size(); ++i) {
    INFO("function ", i);
    Tensor expected;
    with_portable_kernels([&] { expected = cast(functions[i](cast(x, DType::f64)), DType::f32); });
    for_each_simd_target([&] {
      if (paths_taken([&] { functions[i](x); }) != "simd") return;
      CHECK(is_close(functions[i](x), expected, {6e-7, 1e-42}));
    });
    const Function f = [&](const Tensor& t) { return functions[i](t); };
    check_against_portable(f, {random_tensor(37, i, DType::f32, 0.1, 3)}, "simd", {2e-6, 1e-6});
  }
}

TEST_CASE("tuned slopes of activations are right over the whole range") {
  const Tensor x = floats_of_every_size();
  check_against_portable([](const Tensor& t) { return silu(t); }, {x}, "simd", {2e-6, 1e-6});
  check_against_portable([](const Tensor& t) { return gelu(t); }, {x}, "simd", {2e-6, 1e-6});
  check_against_portable([](const Tensor& t) { return leaky_relu(t, 0.2); }, {x}, "simd", exactly);
}

TEST_CASE("tuned powers are within a few ulp of the C library's") {
  constexpr float inf = std::numeric_limits<float>::infinity();
  const Tensor bases = floats_of_every_size();
  const Tensor exponents = tensor<float>(
      {0, 1, 2, 3, 4, 5, -1, -2, -6, 0.5, -0.5, -2.5, 0.01, 37.3, 900, inf, -inf}, {17, 1});
  Tensor expected;
  with_portable_kernels([&] { expected = pow(bases, exponents); });
  for_each_simd_target([&] { CHECK(is_close(pow(bases, exponents), expected, {4e-7, 1e-44})); });
  CHECK(paths_taken([&] { pow(bases, exponents); }) == "simd");
  for (const double n : {0.0, 1.0, 3.0, -1.0, 2.5}) {
    check_against_portable([=](const Tensor& x) { return pow(x, n); }, {bases}, "portable simd",
                           {4e-7, 1e-44});
  }
}

TEST_CASE("tuned atan2 and its slopes are within a few ulp over the whole range") {
  const Tensor x = floats_of_every_size();
  for (const float y : {0.0F, 1e-30F, -0.7F, 40.0F, -1e30F}) {
    check_against_portable([](const Tensor& a, const Tensor& b) { return atan2(a, b); },
                           {full_like(x, y), x}, "simd", {4e-7, 1e-44});
  }
}

TEST_CASE("tuned lookups of rows and their gradients equal the portable ones") {
  for (const int64_t width : {16, 37, 300}) {
    const Tensor indices = random_tensor(200, width, DType::i64, 0, 70);
    const Function look_up = [&](const Tensor& table) { return take(table, indices, 1); };
    const Tensor table = random_tensor({3, 70, width}, 1);
    check_against_portable(look_up, {table}, "portable rows", exactly);
    check_bits_across_threads(look_up, {table});
  }
}

TEST_CASE("tuned functions of two tensors equal the portable ones under every broadcast") {
  const std::vector<OfTwo> functions = {operator+,
                                        operator-,
                                        operator*,
                                        operator/,
                                        maximum,
                                        minimum,
                                        operator<,
                                        operator<=,
                                        equal,
                                        not_equal,
                                        detail::mul_or_zero,
                                        detail::div_or_zero,
                                        detail::masked_mul};
  Dice dice(4);
  for (int round = 0; round < 156; ++round) {
    const Ints whole = {dice.between(2, 5), dice.between(8, 40), dice.one_of({1, 2, 3, 8, 17, 64})};
    Ints a = whole;
    Ints b = whole;
    for (int axis = 0; axis < 3; ++axis) {
      if (dice.flip()) (dice.flip() ? a : b)[axis] = 1;
    }
    const DType dtype = dice.flip() ? DType::f32 : DType::f64;
    const OfTwo function = functions[round % functions.size()];
    INFO("function ", round % functions.size(), " of ", to_string(a), " and ", to_string(b));
    check_against_portable([=](const Tensor& x, const Tensor& y) { return function(x, y); },
                           {tensor_of_ties(a, round, dtype), tensor_of_ties(b, round + 1, dtype)},
                           "simd", rounding_of_sums(dtype));
  }
}

TEST_CASE("tuned maximum, minimum and relu keep a NaN in any lane") {
  for (int64_t count = 16; count <= 33; ++count) {
    const Tensor with_nans = sqrt(tensor_of_ties(count, count));
    const Tensor plain = tensor_of_ties(count, 7);
    for (const OfTwo function : {maximum, minimum}) {
      const Function f = [=](const Tensor& x, const Tensor& y) { return function(x, y); };
      check_against_portable(f, {with_nans, plain}, "simd", exactly);
      check_against_portable(f, {plain, with_nans}, "simd", exactly);
    }
    check_against_portable([](const Tensor& x) { return relu(x); }, {with_nans}, "simd", exactly);
  }
}

TEST_CASE("tuned selection and casts equal the portable ones") {
  for (const int64_t count : {16, 19, 67}) {
    const Tensor x = random_tensor({3, count}, 1);
    const Tensor condition = random_tensor(count, 2) > 0;
    check_against_portable([&](const Tensor& a, const Tensor& b) { return where(condition, a, b); },
                           {x, random_tensor({3, 1}, 3)}, "simd", rounding_of_sums(DType::f32));
    for (const DType dtype : {DType::u8, DType::i64}) {
      check_against_portable(
          [&](const Tensor& a, const Tensor& b) { return where(condition, a, b); },
          {random_tensor({3, count}, 5, dtype, 0, 256), random_tensor({3, 1}, 6, dtype, 0, 256)},
          "simd", exactly);
    }
    check_against_portable([](const Tensor& a) { return cast(a, DType::f64); }, {x}, "simd",
                           exactly);
    check_against_portable([](const Tensor& a) { return cast(a, DType::f32); },
                           {random_tensor(count, 4, DType::u8, 0, 256)}, "simd", exactly);
  }
}

TEST_CASE("tuned transposes equal the portable ones") {
  Dice dice(5);
  for (int round = 0; round < 90; ++round) {
    const auto extent = [&] { return dice.one_of({2, 3, 4, 7, 8, 16, 19, 32, 70, 130}); };
    const Shape shape = {dice.between(4, 5), extent(), extent()};
    const Ints order = round % 3 == 0   ? Ints{2, 1, 0}
                       : round % 3 == 1 ? Ints{0, 2, 1}
                                        : Ints{2, 0, 1};
    const DType dtype = round % 4 == 0 ? DType::f64 : DType::f32;
    INFO(to_string(shape), " to ", to_string(order));
    check_against_portable([&](const Tensor& x) { return transpose(x, order); },
                           {random_tensor(shape, round, dtype)}, "transpose", exactly);
  }
}

TEST_CASE("tuned copies of rows equal the portable ones") {
  for (const int64_t width : {2, 3, 8, 16, 21, 80}) {
    for (const DType dtype : {DType::f32, DType::f64, DType::u8}) {
      INFO("width ", width);
      const Tensor x = random_tensor({5, 6, width}, 1, dtype, 0, 200);
      const Tensor other = random_tensor({5, 6, 2 * width}, 2, dtype, 0, 200);
      check_against_portable([](const Tensor& a) { return transpose(a, {1, 0, 2}); }, {x}, "rows",
                             exactly);
      check_against_portable([](const Tensor& a, const Tensor& b) { return concat({a, b}, -1); },
                             {x, other}, "rows rows", exactly);
      if (dtype == DType::u8) continue;
      check_against_portable([](const Tensor& a) { return flip(a, {0, 2}); }, {x}, "rows", exactly);
    }
  }
}

TEST_CASE("many short rows are joined and split in one pass") {
  for (const int64_t width : {2, 3, 16, 21}) {
    for (const DType dtype : {DType::f32, DType::f64, DType::i64}) {
      INFO("width ", width);
      const Tensor x = random_tensor({3, 1001, width}, 1, dtype, 0, 200);
      const Tensor other = random_tensor({3, 1001, 32}, 2, dtype, 0, 200);
      const Tensor none = zeros({3, 1001, 0}, {.dtype = dtype});
      const auto rejoin = [&](const Tensor& a, const Tensor& b) {
        const auto parts = split_sizes(concat({a, none, b}, -1), {5, 0, width + 27}, -1);
        return concat({parts[2], parts[0]}, -1);
      };
      check_against_portable(rejoin, {x, other}, "bands bands bands", exactly);
    }
  }
}

TEST_CASE("tuned transposes of short rows equal the portable ones") {
  for (const int64_t rows : {2, 4, 75}) {
    for (const int64_t width : {2, 4, 12}) {
      check_against_portable([](const Tensor& x) { return transpose(x, {0, 2, 1, 3}); },
                             {random_tensor({2, rows, 9, width}, 1)}, "rows", exactly);
    }
  }
}

TEST_CASE("tuned broadcasts over many thin rows equal the portable ones") {
  for (const Shape& other : {Shape{3}, Shape{700, 1}, Shape{2, 1, 3}}) {
    check_against_portable([](const Tensor& a, const Tensor& b) { return a - b; },
                           {random_tensor({2, 700, 3}, 1), random_tensor(other, 2)}, "simd",
                           rounding_of_sums(DType::f32));
  }
}

TEST_CASE("tuned dropout masks have the portable kernel's bits") {
  for (const int64_t count : {1, 7, 33, 20001}) {
    for (const double chance : {0.0, 0.3, 1.0}) {
      const auto draw = [=](const Tensor& like) {
        Tensor mask = detail::TensorAccess::allocate(like.shape(), DType::f32);
        kernels::launch(Device::cpu(), kernels::Random{kernels::Distribution::bernoulli,
                                                       DType::f32,
                                                       count,
                                                       0xFEDCBA9876543210,
                                                       0x8000000100000003,
                                                       {chance, 1.25},
                                                       detail::TensorAccess::writable(mask)});
        return mask;
      };
      check_against_portable(draw, {zeros(count)}, "simd", exactly);
    }
  }
}

/// The parameters and moments after one step on two items.
std::vector<Tensor> after_update(kernels::Update update, DType dtype, double decay, double l2) {
  using detail::TensorAccess;
  std::vector<Tensor> tensors;
  std::vector<kernels::UpdateItem> items;
  for (const int64_t count : {5, 9001}) {
    const auto next = [&](double low) {
      tensors.push_back(random_tensor(count, tensors.size(), dtype, low, 1));
      return TensorAccess::writable(tensors.back());
    };
    const bool has_first = update.momentum != 0;
    const bool has_second = update.rule != kernels::UpdateRule::sgd;
    items.push_back({count, next(-1), next(-1), next(-1), has_first ? next(-1) : nullptr,
                     has_second ? next(0) : nullptr, 0.1, decay, l2,
                     update.rule == kernels::UpdateRule::adam ? 1.5 : 1});
  }
  update.dtype = dtype;
  update.items = items;
  kernels::launch(Device::cpu(), update);
  return tensors;
}

TEST_CASE("tuned optimiser steps equal the portable ones") {
  using Rule = kernels::UpdateRule;
  const auto rule = [](Rule kind, double momentum, bool nesterov = false) {
    return kernels::Update{kind, DType::f32, {}, momentum, 0.99, 1e-8, nesterov};
  };
  for (const kernels::Update& update :
       {rule(Rule::sgd, 0), rule(Rule::sgd, 0.9), rule(Rule::sgd, 0.9, true), rule(Rule::adam, 0.9),
        rule(Rule::rmsprop, 0), rule(Rule::rmsprop, 0.5)}) {
    for (const DType dtype : {DType::f32, DType::f64}) {
      CHECK(paths_taken([&] { after_update(update, dtype, 1, 0); }) == "simd");
      std::vector<Tensor> expected;
      with_portable_kernels([&] { expected = after_update(update, dtype, 0.99, 0.01); });
      for_each_simd_target([&] {
        const std::vector<Tensor> actual = after_update(update, dtype, 0.99, 0.01);
        for (size_t i = 0; i < actual.size(); ++i) CHECK(has_same_bits(actual[i], expected[i]));
      });
    }
  }
}

TEST_CASE("results that are written past the cache equal the portable ones" *
          doctest::test_suite("full size")) {
  const Tensor x = random_tensor({2, 66, 260, 96}, 1);
  check_against_portable([](const Tensor& t) { return relu(t) * t; }, {x}, "simd simd", exactly);
  check_against_portable([](const Tensor& t) { return transpose(t, {0, 2, 1, 3}); }, {x}, "rows",
                         exactly);
  check_against_portable([](const Tensor& t) { return transpose(t, {0, 3, 1, 2}); }, {x},
                         "transpose", exactly);
  // A view that starts inside a cache line, and rows that are not whole lines.
  const Tensor odd = reshape(slice(flatten(x), {1}, {1 + 33000 * 99}), {33000, 99});
  check_against_portable([](const Tensor& t) { return concat({t, t}, 1); }, {odd}, "bands",
                         exactly);
  check_against_portable([](const Tensor& t) { return concat({t, t}, -1); }, {x}, "bands", exactly);
}

TEST_CASE("tuned elementwise kernels are repeatable on any number of threads") {
  check_bits_across_threads([](const Tensor& x, const Tensor& row) { return gelu(x * row + 1); },
                            {random_tensor({1501, 67}, 1), random_tensor(67, 2)});
}

}  // namespace
}  // namespace spool::testing
