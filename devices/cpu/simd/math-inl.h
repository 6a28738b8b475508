// Elementary functions of f32 vectors, within a few ulp of the truth. Unlike Highway's own, they
// cover the whole range: infinities, NaN, zeros of either sign and subnormal numbers.
#if defined(SPOOL_STREAM_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_STREAM_MATH_INL_H
#undef SPOOL_STREAM_MATH_INL_H
#else
#define SPOOL_STREAM_MATH_INL_H
#endif

#include <cmath>
#include <limits>
#include <numbers>

#include "devices/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE::math {

using Floats = Vector<float>;
using Integers = Vector<int32_t>;

inline constexpr float infinity = std::numeric_limits<float>::infinity();
// ln 2 in two parts; the first is short, so that its product with an exponent is exact.
inline constexpr float ln2_high = 0.693359375F;
inline constexpr float ln2_low = -2.12194440e-4F;

HWY_INLINE Floats all(float value) { return hn::Set(Tag<float>(), value); }
HWY_INLINE Integers all_integers(int32_t value) { return hn::Set(Tag<int32_t>(), value); }
HWY_INLINE Integers bits_of(Floats x) { return hn::BitCast(Tag<int32_t>(), x); }
HWY_INLINE Floats from_bits(Integers bits) { return hn::BitCast(Tag<float>(), bits); }

/// Beyond this size, silu and its slope have reached their limits. It stands in for an infinity
/// that a factor of 0 would turn into NaN.
inline constexpr float saturated = 200;

/// These keep a NaN, which x86's own instructions do for their second operand.
HWY_INLINE Floats at_least(Floats x, float limit) {
  if (HWY_ARCH_X86) return hn::Max(all(limit), x);
  return hn::IfThenElse(hn::Lt(x, all(limit)), all(limit), x);
}
HWY_INLINE Floats at_most(Floats x, float limit) {
  if (HWY_ARCH_X86) return hn::Min(all(limit), x);
  return hn::IfThenElse(hn::Gt(x, all(limit)), all(limit), x);
}

/// The coefficients run from the highest power down.
template <class... Rest>
HWY_INLINE Floats polynomial(Floats x, float highest, Rest... rest) {
  Floats value = all(highest);
  ((value = hn::MulAdd(value, x, all(rest))), ...);
  return value;
}

/// For n from -126 to 127.
HWY_INLINE Floats power_of_two(Integers n) {
  return from_bits(hn::ShiftLeft<23>(hn::Add(n, all_integers(127))));
}

/// e^x as 2^exponent * (1 + excess).
struct Exponential {
  Integers exponent;
  Floats excess;

  /// Of `x + correction`, a sum that need not be a float. It must be under 170 in size.
  HWY_INLINE static Exponential of(Floats x, Floats correction) {
    // Adding 1.5 * 2^23 rounds to an integer, and leaves that in the low bits.
    const Floats shifter = all(12582912.0F);
    const Floats shifted = hn::MulAdd(hn::Add(x, correction), all(1.44269504F), shifter);
    const Floats n = hn::Sub(shifted, shifter);
    const Floats r =
        hn::Add(hn::NegMulAdd(n, all(ln2_high), x), hn::NegMulAdd(n, all(ln2_low), correction));
    const Floats taylor =
        polynomial(r, 1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 1.0F / 2);
    return {hn::Sub(bits_of(shifted), bits_of(shifter)), hn::MulAdd(hn::Mul(r, r), taylor, r)};
  }

  /// Scales in two steps, so that only the last can overflow or underflow.
  HWY_INLINE Floats times(Floats factor) const {
    const Integers half = hn::ShiftRight<1>(exponent);
    return hn::Mul(hn::Mul(hn::MulAdd(factor, excess, factor), power_of_two(half)),
                   power_of_two(hn::Sub(exponent, half)));
  }
};

HWY_INLINE Floats exp(Floats x) {
  // Masked logits are common, and some CPUs take a hundred times longer over an underflow.
  const auto vanishes = hn::Lt(x, all(-104));
  const Floats safe = hn::IfThenZeroElse(vanishes, at_most(x, 89));
  return hn::IfThenZeroElse(vanishes, Exponential::of(safe, all(0)).times(all(1)));
}

HWY_INLINE Floats expm1(Floats x) {
  const Floats safe = at_least(at_most(x, 89), -20);
  const Exponential e = Exponential::of(safe, all(0));
  // Half the result comes first, since 2^128 is not a float.
  const Floats scale = power_of_two(hn::Sub(e.exponent, all_integers(1)));
  const Floats half = hn::MulAdd(scale, e.excess, hn::Sub(scale, all(0.5F)));
  return hn::IfThenElse(hn::Lt(hn::Abs(x), all(1e-8F)), x, hn::Add(half, half));
}

HWY_INLINE Floats log(Floats x) {
  const auto subnormal = hn::Lt(x, all(std::numeric_limits<float>::min()));
  const Integers bits = bits_of(hn::IfThenElse(subnormal, hn::Mul(x, all(0x1p23F)), x));
  // x = 2^exponent * (1 + f), with 1 + f between the roots of 1/2 and 2.
  const Integers exponent = hn::ShiftRight<23>(hn::Sub(bits, bits_of(all(0.70710678F))));
  const Floats f = hn::Sub(from_bits(hn::Sub(bits, hn::ShiftLeft<23>(exponent))), all(1));
  const Floats n =
      hn::Sub(hn::ConvertTo(Tag<float>(), exponent), hn::IfThenElseZero(subnormal, all(23)));
  // log(1 + f) = 2 atanh(s), and 2 s = f - s f.
  const Floats s = hn::Div(f, hn::Add(f, all(2)));
  const Floats square = hn::Mul(s, s);
  const Floats series = polynomial(square, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3);
  const Floats near_one = hn::NegMulAdd(s, hn::NegMulAdd(square, series, f), f);
  const Floats value = hn::MulAdd(n, all(ln2_high), hn::MulAdd(n, all(ln2_low), near_one));
  const Floats of_nonpositive = hn::IfThenElse(hn::Eq(x, all(0)), all(-infinity),
                                               all(std::numeric_limits<float>::quiet_NaN()));
  return hn::IfThenElse(hn::Gt(x, all(0)), hn::IfThenElse(hn::Eq(x, all(infinity)), x, value),
                        of_nonpositive);
}

HWY_INLINE Floats log1p(Floats x) {
  const Floats sum = hn::Add(x, all(1));
  const Floats lost = hn::Sub(x, hn::Sub(sum, all(1)));
  const Floats correction = hn::IfThenElseZero(hn::Gt(hn::Abs(lost), all(0)), hn::Div(lost, sum));
  return hn::IfThenElse(hn::Eq(sum, all(1)), x, hn::Add(log(sum), correction));
}

HWY_INLINE Floats tanh(Floats x) {
  const Floats size = at_most(hn::Abs(x), 10);
  const Exponential e = Exponential::of(hn::Add(size, size), all(0));
  const Floats scale = power_of_two(e.exponent);
  const Floats minus_one = hn::MulAdd(scale, e.excess, hn::Sub(scale, all(1)));
  return hn::CopySign(hn::Div(minus_one, hn::Add(minus_one, all(2))), x);
}

HWY_INLINE Floats sigmoid(Floats x) {
  const Floats small = exp(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, all(0)), small, all(1)), hn::Add(small, all(1)));
}

HWY_INLINE Floats silu_slope(Floats x) {
  const Floats gate = sigmoid(x);
  const Floats bounded = at_least(at_most(x, saturated), -saturated);
  return hn::MulAdd(hn::Mul(bounded, gate), hn::Sub(all(1), gate), gate);
}

/// The chance that a standard normal number exceeds `a`, over exp(-a^2 / 2).
HWY_INLINE Floats tail_ratio(Floats a) {
  // A least-squares fit of the relative error.
  const Floats t = hn::Div(all(4), hn::Add(a, all(4)));
  return hn::Mul(
      t, polynomial(t, 0.0172514822F, -0.0664847493F, 0.0604525879F, 0.0165216904F, 0.0227912404F,
                    0.0811409801F, 0.0739486963F, 0.0950873941F, 0.099545598F, 0.0997450873F));
}

/// From here on, exp(-a^2 / 2) is too small for a float.
inline constexpr float bell_end = 14.6F;

/// `factor` times exp(-a^2 / 2), for an `a` from 0 to `bell_end`.
HWY_INLINE Floats bell(Floats a, Floats factor) {
  // The power of two is raised by 2^64 at first, so that only the last product can underflow.
  const Floats shifter = all(12582912.0F + 127 + 64);
  const Floats half = hn::Mul(a, all(-0.5F));
  const Floats shifted = hn::MulAdd(hn::Mul(half, a), all(1.44269504F), shifter);
  const Floats n = hn::Sub(shifted, shifter);
  // A fused multiply-add keeps every bit of the square.
  const Floats r = hn::NegMulAdd(n, all(ln2_low), hn::MulAdd(half, a, hn::Mul(n, all(-ln2_high))));
  const Floats near_one =
      polynomial(r, 1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 1.0F / 2, 1.0F, 1.0F);
  const Floats power =
      hn::IfThenElseZero(hn::Lt(a, all(bell_end)), from_bits(hn::ShiftLeft<23>(bits_of(shifted))));
  return hn::Mul(hn::Mul(hn::Mul(factor, power), near_one), all(0x1p-64F));
}

/// `factor` times the chance that a standard normal number exceeds such an `a`.
HWY_INLINE Floats normal_tail(Floats a, Floats factor) {
  return bell(a, hn::Mul(factor, tail_ratio(a)));
}

HWY_INLINE Floats erf(Floats x) {
  const Floats size = hn::Abs(x);
  const Floats near_zero =
      hn::Mul(size, polynomial(hn::Mul(x, x), 7.84725926e-05F, -0.000800818903F, 0.00518809911F,
                               -0.0268536918F, 0.112835824F, -0.37612626F, 1.12837911F));
  const Floats far =
      hn::Sub(all(1), normal_tail(hn::Mul(at_most(size, 5), all(1.41421356F)), all(2)));
  return hn::CopySign(hn::IfThenElse(hn::Lt(size, all(1)), near_zero, far), x);
}

HWY_INLINE Floats gelu(Floats x) {
  const Floats a = at_most(hn::Abs(x), bell_end);
  return hn::CopySign(hn::Sub(at_least(x, 0), normal_tail(a, a)), x);
}

HWY_INLINE Floats gelu_slope(Floats x) {
  const Floats a = at_most(hn::Abs(x), bell_end);
  const Floats at_negative = bell(a, hn::NegMulAdd(a, all(0.398942280F), tail_ratio(a)));
  return hn::IfThenElse(hn::Lt(x, all(0)), at_negative, hn::Sub(all(1), at_negative));
}

struct FloatPair {
  Floats high;
  Floats low;
};

/// b * log(a) as a sum of two floats, for a positive and normal `a`. An exponential magnifies the
/// error of this product, so it is taken in f64.
HWY_INLINE FloatPair scaled_log(Floats a, Floats b) {
  const Tag<double> wide;
  const hn::Half<Tag<float>> half;
  const Integers exponent = hn::ShiftRight<23>(hn::Sub(bits_of(a), bits_of(all(0.70710678F))));
  const Floats near_one = from_bits(hn::Sub(bits_of(a), hn::ShiftLeft<23>(exponent)));
  hn::Vec<decltype(half)> high[2];
  hn::Vec<decltype(half)> low[2];
  SPOOL_UNROLL for (int side = 0; side < 2; ++side) {
    const auto widened = [&](Floats v) SPOOL_SIMD_LAMBDA {
      return hn::PromoteTo(wide, side == 0 ? hn::LowerHalf(half, v) : hn::UpperHalf(half, v));
    };
    const auto one = hn::Set(wide, 1);
    const auto s = hn::Div(hn::Sub(widened(near_one), one), hn::Add(widened(near_one), one));
    auto series = hn::Set(wide, 2.0 / 13);
    SPOOL_UNROLL for (int power = 11; power > 0; power -= 2) {
      series = hn::MulAdd(series, hn::Mul(s, s), hn::Set(wide, 2.0 / power));
    }
    const auto logarithm = hn::MulAdd(widened(hn::ConvertTo(Tag<float>(), exponent)),
                                      hn::Set(wide, std::numbers::ln2), hn::Mul(s, series));
    const auto product = hn::Mul(widened(b), logarithm);
    high[side] = hn::DemoteTo(half, product);
    low[side] = hn::DemoteTo(half, hn::Sub(product, hn::PromoteTo(wide, high[side])));
  }
  return {hn::Combine(Tag<float>(), high[1], high[0]), hn::Combine(Tag<float>(), low[1], low[0])};
}

/// Leaves the lanes with a special base or an extreme result to the C library.
HWY_NOINLINE inline Floats any_power(Floats a, Floats b) {
  const Tag<float> d;
  const auto [high, low] = scaled_log(a, b);
  const auto is_normal =
      hn::And(hn::Ge(a, all(std::numeric_limits<float>::min())), hn::Lt(a, all(infinity)));
  const auto is_plain = hn::And(is_normal, hn::Lt(hn::Abs(high), all(87)));
  const Floats plain = Exponential::of(high, low).times(all(1));
  if (hn::AllTrue(d, is_plain)) return plain;
  float powers[lane_count<float>];
  float exponents[lane_count<float>];
  hn::StoreU(a, d, powers);
  hn::StoreU(b, d, exponents);
  for (int64_t i = 0; i < lane_count<float>; ++i) powers[i] = std::pow(powers[i], exponents[i]);
  return hn::IfThenElse(is_plain, plain, hn::LoadU(d, powers));
}

HWY_INLINE Floats pow(Floats a, Floats b) {
  const Floats square = hn::Mul(a, a);
  Floats product = hn::IfThenElse(hn::Eq(b, all(1)), a, square);
  product = hn::IfThenElse(hn::Eq(b, all(3)), hn::Mul(square, a), product);
  product = hn::IfThenElse(hn::Eq(b, all(0)), all(1), product);
  const auto is_small = hn::And(hn::Eq(b, hn::Abs(hn::Floor(b))), hn::Le(b, all(3)));
  if (hn::AllTrue(Tag<float>(), is_small)) return product;
  return hn::IfThenElse(is_small, product, any_power(a, b));
}

/// `sine` is accurate up to this size.
inline constexpr float largest_angle = 8192;

/// sin(x + quarter_turns * pi / 2).
HWY_INLINE Floats sine(Floats x, int32_t quarter_turns) {
  const Floats shifter = all(12582912.0F);
  const Floats shifted = hn::MulAdd(x, all(0.636619772F), shifter);
  const Floats n = hn::Sub(shifted, shifter);
  // pi / 2 in parts of eleven bits, whose products with n are exact, and the remainder.
  Floats r = hn::NegMulAdd(n, all(0x1.92p0F), x);
  r = hn::NegMulAdd(n, all(0x1.fb4p-12F), r);
  r = hn::NegMulAdd(n, all(0x1.444p-24F), r);
  r = hn::NegMulAdd(n, all(0x1.68c234p-39F), r);
  const Floats square = hn::Mul(r, r);
  const Floats odd =
      hn::Mul(r, polynomial(square, 1.0F / 362880, -1.0F / 5040, 1.0F / 120, -1.0F / 6, 1.0F));
  const Floats even =
      polynomial(square, -1.0F / 3628800, 1.0F / 40320, -1.0F / 720, 1.0F / 24, -0.5F, 1.0F);
  const Integers quadrant = hn::Add(bits_of(shifted), all_integers(quarter_turns));
  const auto swaps = hn::RebindMask(Tag<float>(), hn::TestBit(quadrant, all_integers(1)));
  const Integers sign = hn::ShiftLeft<30>(hn::And(quadrant, all_integers(2)));
  return hn::Xor(hn::IfThenElse(swaps, even, odd), from_bits(sign));
}

HWY_INLINE Floats atan2(Floats y, Floats x) {
  const auto steep = hn::Gt(hn::Abs(y), hn::Abs(x));
  const Floats rise = hn::Abs(hn::IfThenElse(steep, x, y));
  const Floats run = hn::Abs(hn::IfThenElse(steep, y, x));
  // Two zeros lie on the axis, and two infinities on the diagonal.
  const Floats t = hn::IfThenElse(
      hn::Eq(rise, run), hn::IfThenZeroElse(hn::Eq(run, all(0)), all(1)), hn::Div(rise, run));
  // A minimax fit of the relative error, for t from 0 to 1.
  const Floats square = hn::Mul(t, t);
  const Floats series =
      polynomial(square, 0.00292068464F, -0.0163678993F, 0.043211814F, -0.0755221024F, 0.106660031F,
                 -0.142110556F, 0.199937731F, -0.333331525F);
  Floats angle = hn::MulAdd(hn::Mul(t, square), series, t);
  angle = hn::IfThenElse(steep, hn::Sub(all(std::numbers::pi / 2), angle), angle);
  const auto leftward = hn::Lt(hn::CopySign(all(1), x), all(0));
  return hn::CopySign(hn::IfThenElse(leftward, hn::Sub(all(std::numbers::pi), angle), angle), y);
}

/// The cosine of an angle whose sine is `x`.
HWY_INLINE Floats other_leg(Floats x) {
  return hn::Sqrt(hn::Mul(hn::Sub(all(1), x), hn::Add(all(1), x)));
}

}  // namespace spool::cpu::HWY_NAMESPACE::math
HWY_AFTER_NAMESPACE();

#endif
