#include <spool/spool.h>

#include <cmath>

#include "tests/support/check.h"
#include "tests/support/kernel_choice.h"

namespace spool::testing::elementwise {
namespace {

template <class T = float>
Tensor list(std::initializer_list<std::type_identity_t<T>> values) {
  return to(tensor<T>(values), device_under_test());
}

TEST_CASE("operands broadcast, and numbers adopt the tensor's dtype") {
  CHECK(has_values(reshape(list({1, 2}), {2, 1}) * list({1, 10, 100}), {1, 10, 100, 2, 20, 200}));
  CHECK(has_values(1 - list({1, 2}) / 4, {0.75, 0.5}));
  CHECK((list<int32_t>({1}) * 3).dtype() == DType::i32);
  CHECK((list<int64_t>({1}) + (int64_t{1} << 60)).item<int64_t>() == (int64_t{1} << 60) + 1);
  CHECK((reshape(list({}), {0, 1}) + list({1, 2})).shape() == Shape{0, 2});
  CHECK_REFUSED(list({1, 2}) + list({1, 2, 3}), "add", "[2]", "[3]");
  CHECK_REFUSED(list({1}) * list<double>({1}), "mul", "f32", "f64", "cast");
  CHECK_REFUSED(list<int32_t>({1}) * 0.5, "mul", "0.5");
  CHECK_REFUSED(list<int32_t>({1}) / 2, "div", "i32");
}

TEST_CASE("compound assignment rebinds") {
  Tensor x = list({1, 2});
  const Tensor old = x;
  x += 1;
  x *= x;
  CHECK_REFUSED(x -= list({1, 2, 3}), "sub");
  CHECK(has_values(x, {4, 9}));
  CHECK(has_values(old, {1, 2}));
}

TEST_CASE("comparisons and logic give bool") {
  const Tensor x = list({1, 2, NAN});
  CHECK(has_values(x < 2, {1, 0, 0}));
  CHECK(has_values(x >= 2, {0, 1, 0}));
  CHECK(has_values(not_equal(x, x), {0, 0, 1}));
  CHECK(has_values(logical_or(x > 1, is_nan(x)), {0, 1, 1}));
  CHECK(has_values(logical_and(is_finite(x), logical_not(x <= 1)), {0, 1, 0}));
  CHECK_REFUSED(where(x, 1, 0), "where", "bool");
}

TEST_CASE_TEMPLATE("ceil and round give C's bits", T, float, double) {
  std::vector<T> values = {0, 0.3, 0.5, 1.5, 2.5, 2.7, 0x1p23 - 0.5, 0x1p23 + 1, 1e30, INFINITY};
  values.insert(values.end(), {std::nextafter(T{0.5}, T{0}), static_cast<T>(0x1p52 + 1)});
  for (const T size : values) {
    for (const T value : {size, -size}) {
      CAPTURE(value);
      CHECK(has_same_bits(ceil(list<T>({value})), list<T>({std::ceil(value)})));
      CHECK(has_same_bits(round(list<T>({value})), list<T>({std::nearbyint(value)})));
    }
  }
  CHECK(has_values(round(list<T>({NAN})), {NAN}));
  CHECK_REFUSED(round(list<int32_t>({1})), "round", "i32");
}

TEST_CASE("softplus does not overflow, and is smooth at 0") {
  CHECK(has_values(softplus(list({-INFINITY, -50, 0, 1000, INFINITY, NAN})),
                   {0, std::exp(-50), std::log(2), 1000, INFINITY, NAN}, {.rtol = 1e-6}));
  CHECK(has_values(grad(softplus)(list({0})), {0.5}));
  CHECK(has_values(grad(grad(softplus))(list({0})), {0.25}));
}

TEST_CASE("NaNs and ties follow the documented rules") {
  const Tensor x = list({-1, 0, 2, NAN});
  CHECK(has_values(relu(x), {0, 0, 2, NAN}));
  CHECK(has_values(maximum(x, 1), {1, 1, 2, NAN}));
  CHECK(has_values(minimum(1, x), {-1, 0, 1, NAN}));
  CHECK(has_values(clamp(x, 0, 1), {0, 0, 1, NAN}));
  const auto slope = [](const Function& f) { return grad(f, list({1, 1, 1}))(list({-1, 0, 2})); };
  CHECK(has_values(slope(relu), {0, 0, 1}));
  CHECK(has_values(slope([](const Tensor& t) { return abs(t); }), {-1, 0, 1}));
  CHECK(has_values(slope([](const Tensor& t) { return maximum(t, 0); }), {0, 0.5, 1}));
  CHECK(has_values(slope([](const Tensor& t) { return clamp(t, 0, 1); }), {0, 1, 0}));
  CHECK(has_values(slope([](const Tensor& t) { return pow(t, 0); }), {0, 0, 0}));
  CHECK_REFUSED(clamp(x, 2, 1), "clamp", "2", "1");
}

TEST_CASE("functions match the C library from tiny to huge arguments, on each SIMD target") {
  using Reference = double (*)(double);
  const std::vector<std::tuple<std::string, Function, Reference>> functions = {
      {"exp", [](const Tensor& x) { return exp(x); }, std::exp},
      {"expm1", [](const Tensor& x) { return expm1(x); }, std::expm1},
      {"log", [](const Tensor& x) { return log(x); }, std::log},
      {"log1p", [](const Tensor& x) { return log1p(x); }, std::log1p},
      {"sqrt", [](const Tensor& x) { return sqrt(x); }, std::sqrt},
      {"sin", [](const Tensor& x) { return sin(x); }, std::sin},
      {"cos", [](const Tensor& x) { return cos(x); }, std::cos},
      {"tan", [](const Tensor& x) { return tan(x); }, std::tan},
      {"asin", [](const Tensor& x) { return asin(x); }, std::asin},
      {"acos", [](const Tensor& x) { return acos(x); }, std::acos},
      {"atan", [](const Tensor& x) { return atan(x); }, std::atan},
      {"tanh", [](const Tensor& x) { return tanh(x); }, std::tanh},
      {"erf", [](const Tensor& x) { return erf(x); }, std::erf},
      {"floor", [](const Tensor& x) { return floor(x); }, std::floor},
      {"sigmoid", sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }},
  };
  std::vector<double> points = {0, 1, -1, INFINITY, -INFINITY, NAN};
  for (int step = -150; step < 150; ++step) {
    points.push_back(std::pow(1.37, step));
    points.push_back(-points.back());
  }
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Tensor x = cast(tensor(points), dtype);
    const Tolerance few_ulps =
        dtype == DType::f32 ? Tolerance{1e-6, 1e-37} : Tolerance{2e-15, 1e-307};
    for (const auto& entry : functions) {
      INFO(std::get<0>(entry), " in ", to_string(dtype));
      std::vector<double> exact = x.to_vector<double>();
      for (double& value : exact) value = std::get<2>(entry)(value);
      for_each_simd_target([&] {
        const Tensor y = std::get<1>(entry)(to(x, device_under_test()));
        CHECK(is_close(y, cast(tensor(exact), dtype), few_ulps));
      });
    }
  }
}

TEST_CASE("casts truncate, saturate and wrap") {
  CHECK(has_values(cast(list({-1.9F, 1.9F, 3e9F, NAN}), DType::i32), {-1, 1, 2147483647, 0}));
  CHECK(has_values(cast(list({-5, 300}), DType::u8), {0, 255}));
  CHECK(has_values(cast(list<int32_t>({257, -1}), DType::u8), {1, 255}));
  CHECK(has_values(cast(list({0, 0.1F}), DType::boolean), {0, 1}));
  const auto through_half = [](const Tensor& x) {
    const Tensor half = cast(x, DType::f16);
    return sum(cast(half, DType::f64) * cast(half, DType::f64));
  };
  CHECK(has_values(grad(through_half)(list({1.5F})), {3}));
}

}  // namespace
}  // namespace spool::testing::elementwise
