// The tables of elementwise functions: ROW(name, the dtypes it takes, what it gives, formula).
//
// A row is all that a function needs to run on the CPU and on a GPU. Its gradient is in
// ops/elementwise, and a vector version in devices/cpu/element is optional.
#pragma once

#include <cmath>

#include "core/elements.h"

// Of `x`, whose type is `T`.
#define SPOOL_UNARY_FUNCTIONS(ROW)                                                            \
  ROW(neg, numbers, same, -wrapping(x))                                                       \
  ROW(abs, numbers, same, magnitude_of(x))                                                    \
  ROW(sign, numbers, same, x > 0 ? T{1} : x == 0 || is_nan_value(x) ? x : static_cast<T>(-1)) \
  ROW(relu, numbers, same, x <= T{0} ? T{0} : x)                                              \
  ROW(exp, floats, same, std::exp(x))                                                         \
  ROW(expm1, floats, same, std::expm1(x))                                                     \
  ROW(log, floats, same, std::log(x))                                                         \
  ROW(log1p, floats, same, std::log1p(x))                                                     \
  ROW(sqrt, floats, same, std::sqrt(x))                                                       \
  ROW(sin, floats, same, std::sin(x))                                                         \
  ROW(cos, floats, same, std::cos(x))                                                         \
  ROW(tan, floats, same, std::tan(x))                                                         \
  ROW(asin, floats, same, std::asin(x))                                                       \
  ROW(acos, floats, same, std::acos(x))                                                       \
  ROW(atan, floats, same, std::atan(x))                                                       \
  ROW(tanh, floats, same, std::tanh(x))                                                       \
  ROW(sigmoid, floats, same, sigmoid_of(x))                                                   \
  ROW(erf, floats, same, std::erf(x))                                                         \
  ROW(gelu, floats, same, masked_product(x, normal_chance_below(x)))                          \
  ROW(silu, floats, same, masked_product(x, sigmoid_of(x)))                                   \
  ROW(softplus, floats, same, (x > 0 ? x : 0) + std::log1p(std::exp(-std::fabs(x))))          \
  ROW(floor, floats, same, std::floor(x))                                                     \
  ROW(ceil, floats, same, std::ceil(x))                                                       \
  ROW(round, floats, same, std::rint(x))                                                      \
  ROW(is_nan, floats, boolean, std::isnan(x))                                                 \
  ROW(is_finite, floats, boolean, x * 0 == 0)

// Of `a` and `b`, and the kernel's constant `slope`.
#define SPOOL_BINARY_FUNCTIONS(ROW)                                    \
  ROW(add, numbers, same, wrapping(a) + wrapping(b))                   \
  ROW(sub, numbers, same, wrapping(a) - wrapping(b))                   \
  ROW(mul, numbers, same, wrapping(a) * wrapping(b))                   \
  ROW(maximum, numbers, same, a >= b || is_nan_value(a) ? a : b)       \
  ROW(minimum, numbers, same, a <= b || is_nan_value(a) ? a : b)       \
  ROW(clamp, numbers, same, a<b ? b : a> slope ? slope : a)            \
  ROW(div, floats, same, a / b)                                        \
  ROW(pow, floats, same, std::pow(a, b))                               \
  ROW(pow_grad, floats, same, times_power_slope(a, b, slope))          \
  ROW(atan2, floats, same, std::atan2(a, b))                           \
  ROW(atan2_slope, floats, same, over_squared_radius(a, b))            \
  ROW(mul_or_zero, floats, same, a == 0 ? T{0} : a * b)                \
  ROW(div_or_zero, floats, same, a == 0 ? T{0} : a / b)                \
  ROW(masked_mul, floats, same, masked_product(a, b))                  \
  ROW(relu_grad, floats, same, b <= 0 ? T{0} : a)                      \
  ROW(tanh_grad, floats, same, a == 0 ? a : a * (1 - b * b))           \
  ROW(sigmoid_grad, floats, same, a == 0 ? a : a * b * (1 - b))        \
  ROW(silu_grad, floats, same, masked_product(a, silu_slope(b)))       \
  ROW(gelu_grad, floats, same, masked_product(a, gelu_slope(b)))       \
  ROW(leaky_relu, floats, same, b <= 0 ? masked_product(slope, a) : a) \
  ROW(ties, floats, same, a == b || std::isnan(a) ? T{1} : T{0})       \
  ROW(equal, numbers_and_bool, boolean, a == b)                        \
  ROW(not_equal, numbers_and_bool, boolean, a != b)                    \
  ROW(less, numbers_and_bool, boolean, a < b)                          \
  ROW(less_equal, numbers_and_bool, boolean, a <= b)

namespace spool::kernels {

// The parts of the longer formulas.

/// `x` in a type where integers wrap in place of overflowing.
template <class T>
SPOOL_HD auto wrapping(T x) {
  return static_cast<std::conditional_t<std::is_integral_v<T>, uint64_t, T>>(x);
}

template <class T>
SPOOL_HD T magnitude_of(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::fabs(x);
  } else {
    return x > 0 || std::is_unsigned_v<T> ? x : static_cast<T>(-wrapping(x));
  }
}

template <class T>
SPOOL_HD bool is_nan_value([[maybe_unused]] T x) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::isnan(x);
  } else {
    return false;
  }
}

/// a * b, in which a factor of 0 also cancels a NaN or an infinity.
template <class T>
SPOOL_HD T masked_product(T a, T b) {
  const T product = a * b;
  return std::isnan(product) && (a == 0 || b == 0) ? T{0} : product;
}

/// A term of a Matmul's or a Conv's sum.
SPOOL_HD inline double product_term(double a, double b, bool masked) {
  return masked ? masked_product(a, b) : a * b;
}

template <class T>
SPOOL_HD T sigmoid_of(T x) {
  const T small = std::exp(-std::fabs(x));
  return (x < 0 ? small : T{1}) / (1 + small);
}

template <class T>
SPOOL_HD T silu_slope(T x) {
  const T gate = sigmoid_of(x);
  return masked_product(masked_product(x, gate), 1 - gate) + gate;
}

/// erfc keeps its accuracy in the negative tail, where 1 + erf cancels.
template <class T>
SPOOL_HD T normal_chance_below(T x) {
  return std::erfc(x * static_cast<T>(-0.70710678118654752440)) / 2;
}

template <class T>
SPOOL_HD T gelu_slope(T x) {
  const T density = std::exp(x * x / -2) * static_cast<T>(0.39894228040143267794);
  return normal_chance_below(x) + masked_product(x, density);
}

/// `factor` times the slope of x to the power n.
template <class T>
SPOOL_HD T times_power_slope(T factor, T x, T n) {
  return factor == 0 || n == 0 ? T{0} : factor * (n * std::pow(x, n - 1));
}

/// a / (a * a + b * b), scaled so that no square leaves T's range. 0 at the origin and at infinity.
template <class T>
SPOOL_HD T over_squared_radius(T a, T b) {
  const T scale = std::fabs(a) >= std::fabs(b) || std::isnan(a) ? std::fabs(a) : std::fabs(b);
  if (scale == 0 || std::isinf(scale)) return 0;
  a /= scale;
  b /= scale;
  return a / (a * a + b * b) / scale;
}

// What follows from the tables.

#define SPOOL_ROW(name, ...) name,
enum class UnaryFn : uint8_t { SPOOL_UNARY_FUNCTIONS(SPOOL_ROW) };
enum class BinaryFn : uint8_t { SPOOL_BINARY_FUNCTIONS(SPOOL_ROW) };
#undef SPOOL_ROW

enum class Takes : uint8_t { floats, numbers, numbers_and_bool };
enum class Gives : uint8_t { same, boolean };

struct FunctionTraits {
  const char* name;
  Takes takes;
  Gives gives;

  constexpr DType result(DType operand) const {
    return gives == Gives::boolean ? DType::boolean : operand;
  }
};

#define SPOOL_ROW(name, takes, gives, formula) \
  case decltype(fn)::name: return {#name, Takes::takes, Gives::gives};
constexpr FunctionTraits traits_of(UnaryFn fn) {
  switch (fn) { SPOOL_UNARY_FUNCTIONS(SPOOL_ROW) }
  return {};
}
constexpr FunctionTraits traits_of(BinaryFn fn) {
  switch (fn) { SPOOL_BINARY_FUNCTIONS(SPOOL_ROW) }
  return {};
}
#undef SPOOL_ROW

template <auto fn>
inline constexpr bool gives_bool = traits_of(fn).gives == Gives::boolean;
template <auto fn, class T>
using ResultOf = std::conditional_t<gives_bool<fn>, bool, T>;

#define SPOOL_ROW(name, takes, gives, formula) \
  if constexpr (fn == decltype(fn)::name) return static_cast<ResultOf<fn, T>>(formula);
template <UnaryFn fn, class T>
SPOOL_HD auto unary_value(T x) {
  SPOOL_UNARY_FUNCTIONS(SPOOL_ROW)
}
template <BinaryFn fn, class T>
SPOOL_HD auto binary_value(T a, T b, [[maybe_unused]] T slope) {
  SPOOL_BINARY_FUNCTIONS(SPOOL_ROW)
}
#undef SPOOL_ROW

/// These make `fn` a constant, for a visitor such as `[]<UnaryFn fn>() {}`.
#define SPOOL_ROW(name, ...) \
  case decltype(fn)::name: return visitor.template operator()<decltype(fn)::name>();
template <class Visitor>
void visit_function(UnaryFn fn, const Visitor& visitor) {
  switch (fn) { SPOOL_UNARY_FUNCTIONS(SPOOL_ROW) }
}
template <class Visitor>
void visit_function(BinaryFn fn, const Visitor& visitor) {
  switch (fn) { SPOOL_BINARY_FUNCTIONS(SPOOL_ROW) }
}
#undef SPOOL_ROW

}  // namespace spool::kernels
