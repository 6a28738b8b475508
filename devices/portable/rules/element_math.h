// The formula of each elementwise function, and the switch from its enum to a compile-time value.
#pragma once

#include <cmath>
#include <type_traits>

#include "devices/kernels/elementwise.h"

namespace spool::portable {

/// The type to compute in so that integers wrap in place of overflowing.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

template <class T>
SPOOL_HD T sigmoid_of(T x) {
  const T small = std::exp(-std::fabs(x));
  return (x < 0 ? small : T{1}) / (1 + small);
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

/// erfc keeps its accuracy in the negative tail, where 1 + erf cancels.
template <class T>
SPOOL_HD T normal_chance_below(T x) {
  return std::erfc(x * static_cast<T>(-0.70710678118654752440)) / 2;
}

constexpr bool takes_integers(kernels::UnaryFn fn) { return fn <= kernels::UnaryFn::relu; }
constexpr bool gives_bool(kernels::UnaryFn fn) { return fn >= kernels::UnaryFn::is_nan; }
constexpr bool gives_bool(kernels::BinaryFn fn) { return fn >= kernels::BinaryFn::equal; }
constexpr bool takes_integers(kernels::BinaryFn fn) {
  return fn <= kernels::BinaryFn::minimum || gives_bool(fn);
}

template <kernels::UnaryFn fn, class T>
SPOOL_HD auto unary_value(T x) {
  using Fn = kernels::UnaryFn;
  constexpr T zero = 0;
  if constexpr (fn == Fn::neg) {
    return static_cast<T>(-static_cast<Wrapping<T>>(x));
  } else if constexpr (fn == Fn::abs && std::is_integral_v<T>) {
    return x > zero || std::is_unsigned_v<T> ? x : unary_value<Fn::neg>(x);
  } else if constexpr (fn == Fn::abs) {
    return std::fabs(x);
  } else if constexpr (fn == Fn::sign) {
    return x > zero ? T{1} : x == zero || is_nan_value(x) ? x : static_cast<T>(-1);
  } else if constexpr (fn == Fn::relu) {
    return x <= zero ? zero : x;
  } else if constexpr (fn == Fn::exp) {
    return std::exp(x);
  } else if constexpr (fn == Fn::expm1) {
    return std::expm1(x);
  } else if constexpr (fn == Fn::log) {
    return std::log(x);
  } else if constexpr (fn == Fn::log1p) {
    return std::log1p(x);
  } else if constexpr (fn == Fn::sqrt) {
    return std::sqrt(x);
  } else if constexpr (fn == Fn::sin) {
    return std::sin(x);
  } else if constexpr (fn == Fn::cos) {
    return std::cos(x);
  } else if constexpr (fn == Fn::tanh) {
    return std::tanh(x);
  } else if constexpr (fn == Fn::sigmoid) {
    return sigmoid_of(x);
  } else if constexpr (fn == Fn::erf) {
    return std::erf(x);
  } else if constexpr (fn == Fn::gelu) {
    return masked_product(x, normal_chance_below(x));
  } else if constexpr (fn == Fn::silu) {
    return masked_product(x, sigmoid_of(x));
  } else if constexpr (fn == Fn::floor) {
    return std::floor(x);
  } else if constexpr (fn == Fn::is_nan) {
    return is_nan_value(x);
  } else {
    static_assert(fn == Fn::is_finite);
    return x * zero == zero;
  }
}

template <kernels::BinaryFn fn, class T>
SPOOL_HD auto binary_value(T a, T b, [[maybe_unused]] const std::array<double, 2>& weights) {
  using Fn = kernels::BinaryFn;
  if constexpr (fn == Fn::add) {
    return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
  } else if constexpr (fn == Fn::sub) {
    return static_cast<T>(static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b));
  } else if constexpr (fn == Fn::mul) {
    return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b));
  } else if constexpr (fn == Fn::maximum) {
    return a >= b || is_nan_value(a) ? a : b;
  } else if constexpr (fn == Fn::minimum) {
    return a <= b || is_nan_value(a) ? a : b;
  } else if constexpr (fn == Fn::div) {
    return a / b;
  } else if constexpr (fn == Fn::pow) {
    return std::pow(a, b);
  } else if constexpr (fn == Fn::mul_or_zero) {
    return a == 0 ? T{0} : a * b;
  } else if constexpr (fn == Fn::div_or_zero) {
    return a == 0 ? T{0} : a / b;
  } else if constexpr (fn == Fn::masked_mul) {
    return masked_product(a, b);
  } else if constexpr (fn == Fn::relu_grad) {
    return b <= 0 ? T{0} : a;
  } else if constexpr (fn == Fn::tanh_grad) {
    return a == 0 ? a : a * (1 - b * b);
  } else if constexpr (fn == Fn::sigmoid_grad) {
    return a == 0 ? a : a * b * (1 - b);
  } else if constexpr (fn == Fn::silu_grad) {
    const T gate = sigmoid_of(b);
    return masked_product(a, masked_product(masked_product(b, gate), 1 - gate) + gate);
  } else if constexpr (fn == Fn::gelu_grad) {
    const T density = std::exp(b * b / -2) * static_cast<T>(0.39894228040143267794);
    return masked_product(a, normal_chance_below(b) + masked_product(b, density));
  } else if constexpr (fn == Fn::leaky) {
    return b <= 0 ? masked_product(static_cast<T>(weights[0]), a) : a;
  } else if constexpr (fn == Fn::tie) {
    return a == b || is_nan_value(a) ? T{1} : T{0};
  } else if constexpr (fn == Fn::weighted_sum) {
    return static_cast<T>(weights[0]) * a + static_cast<T>(weights[1]) * b;
  } else if constexpr (fn == Fn::equal) {
    return a == b;
  } else if constexpr (fn == Fn::not_equal) {
    return a != b;
  } else if constexpr (fn == Fn::less) {
    return a < b;
  } else {
    static_assert(fn == Fn::less_equal);
    return a <= b;
  }
}

/// Calls `visitor(std::integral_constant<Enum, value>)` for a `value` no greater than `last`.
template <auto last, class Visitor>
void visit_enum(decltype(last) value, const Visitor& visitor) {
  using Enum = decltype(last);
  if (value == last) {
    visitor(std::integral_constant<Enum, last>());
  } else if constexpr (static_cast<int>(last) > 0) {
    visit_enum<static_cast<Enum>(static_cast<int>(last) - 1)>(value, visitor);
  }
}

}  // namespace spool::portable
