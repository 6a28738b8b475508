// Elementary functions of f32 and f64 vectors, within a few ulp of the truth. Unlike Highway's own,
// they cover the whole range: infinities, NaN, zeros of either sign and subnormal numbers.
#if defined(SPOOL_STREAM_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_STREAM_MATH_INL_H
#undef SPOOL_STREAM_MATH_INL_H
#else
#define SPOOL_STREAM_MATH_INL_H
#endif

#include <cmath>
#include <limits>
#include <numbers>
#include <utility>

#include "devices/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE::math {

using Floats = Vector<float>;
using Doubles = Vector<double>;
template <class V>
using BitsOf = Vector<hwy::MakeSigned<hn::TFromV<V>>>;
template <class V>
using Limits = std::numeric_limits<hn::TFromV<V>>;

template <class V>
inline constexpr bool is_f32 = std::is_same_v<V, Floats>;

/// The constant that suits V's lanes.
template <class V>
constexpr hn::TFromV<V> either(float in_f32, double in_f64) {
  return is_f32<V> ? in_f32 : in_f64;
}

inline constexpr float infinity = std::numeric_limits<float>::infinity();
template <class V>
inline constexpr int fraction_bits = Limits<V>::digits - 1;
template <class V>
inline constexpr int exponent_bias = Limits<V>::max_exponent - 1;
/// Adding this rounds to an integer, and leaves that in the low bits.
template <class V>
inline constexpr auto shifter = either<V>(0x1.8p23F, 0x1.8p52);
// ln 2 in two parts; the first is short, so that its product with an exponent is exact.
template <class V>
inline constexpr auto ln2_high = either<V>(0.693359375F, 0x1.62e42feep-1);
template <class V>
inline constexpr auto ln2_low = either<V>(-2.12194440e-4F, 0x1.a39ef35793c76p-33);

template <class V = Floats>
HWY_INLINE V all(hn::TFromV<V> value) {
  return hn::Set(hn::DFromV<V>(), value);
}
template <class V>
HWY_INLINE BitsOf<V> bits_of(V x) {
  return hn::BitCast(hn::DFromV<BitsOf<V>>(), x);
}
template <class V>
HWY_INLINE V from_bits(BitsOf<V> bits) {
  return hn::BitCast(hn::DFromV<V>(), bits);
}

/// These keep a NaN, which x86's own instructions do for their second operand.
template <class V>
HWY_INLINE V at_least(V x, hn::TFromV<V> limit) {
  if (HWY_ARCH_X86) return hn::Max(all<V>(limit), x);
  return hn::IfThenElse(hn::Lt(x, all<V>(limit)), all<V>(limit), x);
}
template <class V>
HWY_INLINE V at_most(V x, hn::TFromV<V> limit) {
  if (HWY_ARCH_X86) return hn::Min(all<V>(limit), x);
  return hn::IfThenElse(hn::Gt(x, all<V>(limit)), all<V>(limit), x);
}

/// The coefficients run from the highest power down.
template <class V, class... Rest>
HWY_INLINE V polynomial(V x, hn::TFromV<V> highest, Rest... rest) {
  const hn::TFromV<V> coefficients[] = {highest, static_cast<hn::TFromV<V>>(rest)...};
  constexpr int count = 1 + sizeof...(rest);
  V value = all<V>(highest);
  // One long chain would leave the CPU waiting. So all but the last terms, whose rounding counts
  // most, form two: the even powers and the odd.
  constexpr int split = count > 10 ? count - 2 : 1;
  if constexpr (split > 1) {
    const V square = hn::Mul(x, x);
    V chains[] = {value, all<V>(coefficients[1])};
    SPOOL_UNROLL for (int i = 2; i < split; ++i) {
      chains[i % 2] = hn::MulAdd(chains[i % 2], square, all<V>(coefficients[i]));
    }
    value = hn::MulAdd(chains[split % 2], x, chains[1 - split % 2]);
  }
  SPOOL_UNROLL for (int i = split; i < count; ++i) value =
      hn::MulAdd(value, x, all<V>(coefficients[i]));
  return value;
}

/// The polynomial whose coefficients, from the lowest power up, are those of first, first + step
/// and so on to last.
template <double (*coefficient)(int), int first, int last, int step, class V, int... i>
HWY_INLINE V series(V x, std::integer_sequence<int, i...> /*terms*/ = {}) {
  if constexpr (sizeof...(i) == 0) {
    return series<coefficient, first, last, step>(
        x, std::make_integer_sequence<int, (last - first) / step + 1>());
  } else {
    constexpr double coefficients[] = {coefficient(last - i * step)...};
    return polynomial(x, coefficients[i]...);
  }
}

constexpr double over_factorial(int n) { return n > 1 ? over_factorial(n - 1) / n : 1; }
constexpr double two_over(int n) { return 2.0 / n; }

/// 1 / first! + x / (first + step)! + x^2 / (first + 2 step)! + ..., as far as last!.
template <int first, int last, int step = 1, class V>
HWY_INLINE V taylor(V x) {
  return series<over_factorial, first, last, step>(x);
}

/// The terms of 2 atanh(s) from the power `first` to `last`, over s^first.
template <int first, int last, class V>
HWY_INLINE V atanh_series(V square) {
  return series<two_over, first, last, 2>(square);
}

/// For the exponent of a normal number.
template <class V = Floats>
HWY_INLINE V power_of_two(BitsOf<V> n) {
  return from_bits<V>(
      hn::ShiftLeft<fraction_bits<V>>(hn::Add(n, all<BitsOf<V>>(exponent_bias<V>))));
}

/// e^x as 2^exponent * (1 + excess).
template <class V>
struct Exponential {
  BitsOf<V> exponent;
  V excess;

  /// Of `x + correction`, a sum that need not fit a lane. It must be under 170 in size, or 1400 in
  /// f64.
  HWY_INLINE static Exponential of(V x, V correction) {
    const V shift = all<V>(shifter<V>);
    const V shifted = hn::MulAdd(hn::Add(x, correction), all<V>(std::numbers::log2e), shift);
    const V n = hn::Sub(shifted, shift);
    const V r = hn::Add(hn::NegMulAdd(n, all<V>(ln2_high<V>), x),
                        hn::NegMulAdd(n, all<V>(ln2_low<V>), correction));
    return {hn::Sub(bits_of(shifted), bits_of(shift)),
            hn::MulAdd(hn::Mul(r, r), taylor<2, is_f32<V> ? 7 : 13>(r), r)};
  }

  /// Scales in two steps, so that only the last can overflow or underflow.
  HWY_INLINE V value() const {
    const BitsOf<V> half = hn::ShiftRight<1>(exponent);
    return hn::Mul(hn::Mul(hn::Add(excess, all<V>(1)), power_of_two<V>(half)),
                   power_of_two<V>(hn::Sub(exponent, half)));
  }
};

template <class V>
HWY_INLINE V exp(V x) {
  // Masked logits are common, and some CPUs take a hundred times longer over an underflow.
  const auto vanishes = hn::Lt(x, all<V>(either<V>(-104, -746)));
  const V safe = hn::IfThenZeroElse(vanishes, at_most(x, either<V>(89, 710)));
  return hn::IfThenZeroElse(vanishes, Exponential<V>::of(safe, all<V>(0)).value());
}

template <class V>
HWY_INLINE V expm1(V x) {
  const auto e = Exponential<V>::of(at_least(at_most(x, either<V>(89, 710)), -40), all<V>(0));
  // Half the result comes first, since the last power of two overflows.
  const V scale = power_of_two<V>(hn::Sub(e.exponent, all<BitsOf<V>>(1)));
  const V half = hn::MulAdd(scale, e.excess, hn::Sub(scale, all<V>(0.5)));
  return hn::IfThenElse(hn::Lt(hn::Abs(x), all<V>(1e-17)), x, hn::Add(half, half));
}

/// A normal number as 2^exponent * near_one, which is between the roots of 1/2 and 2.
template <class V>
struct Factors {
  V exponent;
  V near_one;
};

template <class V>
HWY_INLINE Factors<V> factors_of(V x) {
  const V least = all<V>(std::numbers::sqrt2 / 2);
  const auto exponent = hn::ShiftRight<fraction_bits<V>>(hn::Sub(bits_of(x), bits_of(least)));
  // AVX2 has no instruction that converts 64-bit integers.
  const V shift = all<V>(shifter<V>);
  return {hn::Sub(from_bits<V>(hn::Add(exponent, bits_of(shift))), shift),
          from_bits<V>(hn::Sub(bits_of(x), hn::ShiftLeft<fraction_bits<V>>(exponent)))};
}

template <class V>
HWY_INLINE V log(V x) {
  const auto subnormal = hn::Lt(x, all<V>(Limits<V>::min()));
  const Factors<V> factors = factors_of(hn::IfThenElse(subnormal, hn::Mul(x, all<V>(0x1p64)), x));
  const V f = hn::Sub(factors.near_one, all<V>(1));
  const V n = hn::Sub(factors.exponent, hn::IfThenElseZero(subnormal, all<V>(64)));
  // log(1 + f) = 2 atanh(s), and 2 s = f - s f.
  const V s = hn::Div(f, hn::Add(f, all<V>(2)));
  const V square = hn::Mul(s, s);
  const V rest = atanh_series<3, is_f32<V> ? 9 : 21>(square);
  const V near_one = hn::NegMulAdd(s, hn::NegMulAdd(square, rest, f), f);
  const V value = hn::MulAdd(n, all<V>(ln2_high<V>), hn::MulAdd(n, all<V>(ln2_low<V>), near_one));
  const V of_nonpositive =
      hn::IfThenElse(hn::Eq(x, all<V>(0)), all<V>(-infinity), all<V>(Limits<V>::quiet_NaN()));
  return hn::IfThenElse(hn::Gt(x, all<V>(0)), hn::IfThenElse(hn::Eq(x, all<V>(infinity)), x, value),
                        of_nonpositive);
}

template <class V>
HWY_INLINE V log1p(V x) {
  const V sum = hn::Add(x, all<V>(1));
  const V lost = hn::Sub(x, hn::Sub(sum, all<V>(1)));
  const V correction = hn::IfThenElseZero(hn::Gt(hn::Abs(lost), all<V>(0)), hn::Div(lost, sum));
  return hn::IfThenElse(hn::Eq(sum, all<V>(1)), x, hn::Add(log(sum), correction));
}

template <class V>
HWY_INLINE V tanh(V x) {
  const V size = at_most(hn::Abs(x), either<V>(10, 20));
  const auto e = Exponential<V>::of(hn::Add(size, size), all<V>(0));
  const V scale = power_of_two<V>(e.exponent);
  const V minus_one = hn::MulAdd(scale, e.excess, hn::Sub(scale, all<V>(1)));
  return hn::CopySign(hn::Div(minus_one, hn::Add(minus_one, all<V>(2))), x);
}

/// `factor` times exp(rate * time), for a product from -1000 to 0. It takes fewer steps than `exp`.
template <class V>
HWY_INLINE V decayed(V factor, V rate, V time) {
  // The power of two is raised by 2^80 at first, so that only the last product can underflow.
  const V shift = all<V>(shifter<V> + exponent_bias<V> + 80);
  const V x = hn::Mul(rate, time);
  const V shifted = hn::MulAdd(x, all<V>(std::numbers::log2e), shift);
  const V n = hn::Sub(shifted, shift);
  // A fused multiply-add keeps every bit of the product.
  const V r = hn::NegMulAdd(n, all<V>(ln2_low<V>),
                            hn::MulAdd(rate, time, hn::Mul(n, all<V>(-ln2_high<V>))));
  const V near_one = taylor<0, is_f32<V> ? 7 : 13>(r);
  const V power =
      hn::IfThenElseZero(hn::Gt(x, all<V>(either<V>(-106, -752))),
                         from_bits<V>(hn::ShiftLeft<fraction_bits<V>>(bits_of(shifted))));
  return hn::Mul(hn::Mul(hn::Mul(factor, power), near_one), all<V>(0x1p-80));
}

/// Beyond this size, sigmoid, silu and its slope have reached their limits. It stands in for an
/// infinity that a factor of 0 would turn into NaN.
inline constexpr float saturated = 800;

/// exp(-|x|).
template <class V>
HWY_INLINE V falloff(V x) {
  return decayed(all<V>(1), all<V>(-1), at_most(hn::Abs(x), saturated));
}

template <class V>
HWY_INLINE V sigmoid(V x) {
  const V small = falloff(x);
  return hn::Div(hn::IfThenElse(hn::Lt(x, all<V>(0)), small, all<V>(1)), hn::Add(small, all<V>(1)));
}

template <class V>
HWY_INLINE V silu_slope(V x) {
  const V gate = sigmoid(x);
  const V bounded = at_least(at_most(x, saturated), -saturated);
  return hn::MulAdd(hn::Mul(bounded, gate), hn::Sub(all<V>(1), gate), gate);
}

/// The chance that a standard normal number exceeds `a`, over exp(-a^2 / 2).
HWY_INLINE Floats tail_ratio(Floats a) {
  // A least-squares fit of the relative error.
  const Floats t = hn::Div(all(4), hn::Add(a, all(4)));
  return hn::Mul(
      t, polynomial(t, 0.0172514822F, -0.0664847493F, 0.0604525879F, 0.0165216904F, 0.0227912404F,
                    0.0811409801F, 0.0739486963F, 0.0950873941F, 0.099545598F, 0.0997450873F));
}

HWY_INLINE Doubles tail_ratio(Doubles a) {
  // A Chebyshev fit of a + 1 times the ratio, which is so flat that t's rounding hardly moves it.
  const Doubles t = hn::Div(hn::Sub(a, all<Doubles>(5)), hn::Add(a, all<Doubles>(5)));
  return hn::Div(polynomial(t, 7.719462671584014e-10, 4.037645813495844e-09, 3.528157289739585e-10,
                            -3.208575497095596e-08, -2.195811538892318e-08, 1.9896232929933335e-07,
                            1.2471420099248941e-07, -1.3100089700228854e-06, -6.89568345120625e-08,
                            9.061205795397122e-06, -9.89646889628134e-06, -5.360803814501582e-05,
                            0.00018233420251531396, 7.791691200143757e-06, -0.0016760723488506491,
                            0.006522000656244846, -0.015170415402485999, 0.024536963244459763,
                            -0.026401042966294957, 0.01000235238520508, 0.03103036842596323,
                            -0.0915522818340088, 0.46151582985003775),
                 hn::Add(a, all<Doubles>(1)));
}

/// From here on, exp(-a^2 / 2) is too small for a lane.
template <class V>
inline constexpr auto bell_end = either<V>(14.6F, 38.8);

/// `factor` times exp(-a^2 / 2), for an `a` from 0 to `bell_end`.
template <class V>
HWY_INLINE V bell(V a, V factor) {
  return decayed(factor, hn::Mul(a, all<V>(-0.5)), a);
}

/// `factor` times the chance that a standard normal number exceeds such an `a`.
template <class V>
HWY_INLINE V normal_tail(V a, V factor) {
  return bell(a, hn::Mul(factor, tail_ratio(a)));
}

/// Fits of erf(x) / x, in the square of an x from 0 to 1.
HWY_INLINE Floats erf_ratio(Floats square) {
  return polynomial(square, 7.84725926e-05F, -0.000800818903F, 0.00518809911F, -0.0268536918F,
                    0.112835824F, -0.37612626F, 1.12837911F);
}
HWY_INLINE Doubles erf_ratio(Doubles square) {
  return polynomial(square, -7.795898827002142e-10, 1.3720064546777686e-08, -1.6208483801871705e-07,
                    1.6447424703317362e-06, -1.492473690741966e-05, 0.00012055294904839707,
                    -0.0008548325975389692, 0.0052239776071164225, -0.02686617064323777,
                    0.11283791670945006, -0.37612638903183543, 1.1283791670955126);
}

template <class V>
HWY_INLINE V erf(V x) {
  const V size = hn::Abs(x);
  const V near_zero = hn::Mul(size, erf_ratio(hn::Mul(x, x)));
  const V a = hn::Mul(at_most(size, 6), all<V>(std::numbers::sqrt2));
  const V far = hn::Sub(all<V>(1), normal_tail(a, all<V>(2)));
  return hn::CopySign(hn::IfThenElse(hn::Lt(size, all<V>(1)), near_zero, far), x);
}

template <class V>
HWY_INLINE V gelu(V x) {
  const V a = at_most(hn::Abs(x), bell_end<V>);
  return hn::CopySign(hn::Sub(at_least(x, 0), normal_tail(a, a)), x);
}

template <class V>
HWY_INLINE V gelu_slope(V x) {
  const V a = at_most(hn::Abs(x), bell_end<V>);
  const V peak = all<V>(0.39894228040143267794);
  const V at_negative = bell(a, hn::NegMulAdd(a, peak, tail_ratio(a)));
  return hn::IfThenElse(hn::Lt(x, all<V>(0)), at_negative, hn::Sub(all<V>(1), at_negative));
}

/// A number with more digits than a lane holds.
template <class V>
struct Sum {
  V high;
  V low;
};

/// b * log(a) as a sum of two floats, for a positive and normal `a`. An exponential magnifies the
/// error of this product, so it is taken in f64.
HWY_INLINE Sum<Floats> scaled_log(Floats a, Floats b) {
  const Tag<double> wide;
  const hn::Half<Tag<float>> half;
  const Factors<Floats> factors = factors_of(a);
  hn::Vec<decltype(half)> high[2];
  hn::Vec<decltype(half)> low[2];
  SPOOL_UNROLL for (int side = 0; side < 2; ++side) {
    const auto widened = [&](Floats v) SPOOL_SIMD_LAMBDA {
      return hn::PromoteTo(wide, side == 0 ? hn::LowerHalf(half, v) : hn::UpperHalf(half, v));
    };
    const auto one = hn::Set(wide, 1);
    const auto near_one = widened(factors.near_one);
    const auto s = hn::Div(hn::Sub(near_one, one), hn::Add(near_one, one));
    const auto logarithm = hn::MulAdd(widened(factors.exponent), hn::Set(wide, std::numbers::ln2),
                                      hn::Mul(s, atanh_series<1, 13>(hn::Mul(s, s))));
    const auto product = hn::Mul(widened(b), logarithm);
    high[side] = hn::DemoteTo(half, product);
    low[side] = hn::DemoteTo(half, hn::Sub(product, hn::PromoteTo(wide, high[side])));
  }
  return {hn::Combine(Tag<float>(), high[1], high[0]), hn::Combine(Tag<float>(), low[1], low[0])};
}

/// f64 has no wider type, so this keeps what each step rounds off. That serves a `b` of up to 64.
HWY_INLINE Sum<Doubles> scaled_log(Doubles a, Doubles b) {
  const auto [n, near_one] = factors_of(a);
  const Doubles one = all<Doubles>(1);
  const Doubles above = hn::Sub(near_one, one);
  const Doubles below = hn::Add(near_one, one);
  const Doubles s = hn::Div(above, below);
  const Doubles remainder =
      hn::NegMulAdd(s, hn::Sub(near_one, hn::Sub(below, one)), hn::NegMulAdd(s, below, above));
  // The remainder moves the logarithm by itself over 1 + s.
  const Doubles small =
      hn::MulAdd(n, all<Doubles>(ln2_low<Doubles>), hn::Mul(remainder, polynomial(s, 1, -1, 1)));
  const Doubles square = hn::Mul(s, s);
  const Doubles rest = hn::MulAdd(hn::Mul(s, square), atanh_series<3, 23>(square), small);
  const Doubles whole = hn::Mul(n, all<Doubles>(ln2_high<Doubles>));
  const Doubles high = hn::Add(whole, hn::Add(s, s));
  const Doubles low = hn::Add(hn::Add(hn::Sub(whole, high), hn::Add(s, s)), rest);
  const Doubles product = hn::Mul(b, high);
  return {product, hn::MulAdd(b, low, hn::MulSub(b, high, product))};
}

template <class V>
HWY_INLINE auto is_whole(V x) {
  return hn::Eq(x, hn::Floor(x));
}

template <class T>
HWY_NOINLINE Vector<T> library_power(Vector<T> a, Vector<T> b) {
  const Tag<T> d;
  T powers[lane_count<T>];
  T exponents[lane_count<T>];
  hn::StoreU(a, d, powers);
  hn::StoreU(b, d, exponents);
  for (int64_t i = 0; i < lane_count<T>; ++i) powers[i] = std::pow(powers[i], exponents[i]);
  return hn::LoadU(d, powers);
}

/// Leaves the lanes with a special base or an extreme result to the C library.
template <class V>
HWY_INLINE V any_power(V a, V b) {
  using T = hn::TFromV<V>;
  const Tag<T> d;
  const V base = hn::IfThenElse(is_whole(b), hn::Abs(a), a);
  const auto [high, low] = scaled_log(base, b);
  const auto is_normal = hn::And(hn::Ge(base, all<V>(Limits<V>::min())), hn::IsFinite(base));
  const auto is_modest = hn::And(hn::Lt(hn::Abs(high), all<V>(either<V>(87, 707))),
                                 hn::Le(hn::Abs(b), all<V>(either<V>(infinity, 64))));
  const auto is_plain = hn::And(is_normal, is_modest);
  const V size = Exponential<V>::of(high, low).value();
  const V plain = hn::IfThenElse(is_whole(hn::Mul(b, all<V>(0.5))), size, hn::CopySign(size, a));
  if (HWY_LIKELY(hn::AllTrue(d, is_plain))) return plain;
  return hn::IfThenElse(is_plain, plain, library_power<T>(a, b));
}

/// Whole powers from -4 to 4 as products, and those of 1/2 and -1/2 as roots. What follows from the
/// exponent is found once.
template <class V>
class SmallPower {
 public:
  using Mask = hn::Mask<hn::DFromV<V>>;

  HWY_INLINE explicit SmallPower(V exponent) {
    const V n = hn::Abs(exponent);
    is_root_ = hn::Eq(n, all<V>(0.5));
    inverts_ = hn::Lt(exponent, all<V>(0));
    serves_ = hn::Or(is_root_, hn::And(is_whole(n), hn::Le(n, all<V>(most_factors))));
    SPOOL_UNROLL for (int i = 0; i < most_factors; ++i) has_factor_[i] = hn::Gt(n, all<V>(i));
  }

  HWY_INLINE Mask serves() const { return serves_; }
  HWY_INLINE bool serves_all() const { return hn::AllTrue(hn::DFromV<V>(), serves_); }

  HWY_INLINE V of(V x) const {
    const hn::DFromV<V> d;
    if (HWY_UNLIKELY(!hn::AllFalse(d, is_root_))) {
      // Unlike a root, a power drops the sign of a zero or an infinity.
      const auto is_extreme = hn::Or(hn::Eq(x, all<V>(0)), hn::IsInf(x));
      x = hn::IfThenElse(is_root_, hn::IfThenElse(is_extreme, hn::Abs(x), hn::Sqrt(x)), x);
    }
    if (HWY_UNLIKELY(!hn::AllFalse(d, inverts_)))
      x = hn::IfThenElse(inverts_, hn::Div(all<V>(1), x), x);
    return product_of(x);
  }

  /// Whether `product_of` is all that there is to do.
  HWY_INLINE bool is_product() const {
    return hn::AllFalse(hn::DFromV<V>(), hn::Or(is_root_, inverts_));
  }

  HWY_INLINE V product_of(V x) const {
    V product = hn::IfThenElse(has_factor_[0], x, all<V>(1));
    SPOOL_UNROLL for (int i = 1; i < most_factors; ++i) {
      product = hn::IfThenElse(has_factor_[i], hn::Mul(product, x), product);
    }
    return product;
  }

 private:
  static constexpr int most_factors = 4;
  Mask is_root_;
  Mask inverts_;
  Mask serves_;
  Mask has_factor_[most_factors];
};

template <class V>
HWY_INLINE V pow(V a, V b) {
  const SmallPower<V> small(b);
  if (HWY_LIKELY(small.serves_all())) return small.of(a);
  const V power = any_power(a, b);
  if (hn::AllFalse(hn::DFromV<V>(), small.serves())) return power;
  return hn::IfThenElse(small.serves(), small.of(a), power);
}

/// `sine` is accurate up to this size.
template <class V>
inline constexpr auto largest_angle = either<V>(8192, 1e12);

/// sin(x + quarter_turns * pi / 2).
template <class V>
HWY_INLINE V sine(V x, int32_t quarter_turns) {
  const V shifted = hn::MulAdd(x, all<V>(2 * std::numbers::inv_pi), all<V>(shifter<V>));
  const V n = hn::Sub(shifted, all<V>(shifter<V>));
  // pi / 2 in parts. Those of f32 have eleven bits, so their products with n are exact, and a
  // remainder. Those of f64 rely on a fused multiply-add.
  V r = hn::NegMulAdd(n, all<V>(either<V>(0x1.92p0F, 0x1.921fb54442d18p0)), x);
  r = hn::NegMulAdd(n, all<V>(either<V>(0x1.fb4p-12F, 0x1.1a62633145c06p-54)), r);
  r = hn::NegMulAdd(n, all<V>(either<V>(0x1.444p-24F, 0x1.c1cd129024e09p-107)), r);
  if constexpr (is_f32<V>) r = hn::NegMulAdd(n, all(0x1.68c234p-39F), r);
  const V minus_square = hn::Mul(r, hn::Neg(r));
  const V odd = hn::Mul(r, taylor<1, is_f32<V> ? 9 : 17, 2>(minus_square));
  const V even = taylor<0, is_f32<V> ? 10 : 16, 2>(minus_square);
  using Bits = BitsOf<V>;
  const Bits quadrant = hn::Add(bits_of(shifted), all<Bits>(quarter_turns));
  const auto swaps = hn::RebindMask(hn::DFromV<V>(), hn::TestBit(quadrant, all<Bits>(1)));
  const Bits sign = hn::ShiftLeft<is_f32<V> ? 30 : 62>(hn::And(quadrant, all<Bits>(2)));
  return hn::Xor(hn::IfThenElse(swaps, even, odd), from_bits<V>(sign));
}

/// Fits of (atan(t) - t) / t^3, in the square of a t from 0 to 1.
HWY_INLINE Floats atan_series(Floats square) {
  return polynomial(square, 0.00292068464F, -0.0163678993F, 0.043211814F, -0.0755221024F,
                    0.106660031F, -0.142110556F, 0.199937731F, -0.333331525F);
}
HWY_INLINE Doubles atan_series(Doubles square) {
  return polynomial(square, -1.1832505417555692e-05, 0.0001368724853148122, -0.0007518472526973822,
                    0.002622977891906089, -0.006575683344151699, 0.012756172907694298,
                    -0.020238706986393514, 0.027567942297344678, -0.033750132001619734,
                    0.03872640214042632, -0.04308119655330471, 0.04752086773576656,
                    -0.05261265735709454, 0.05882074956371294, -0.06666636435777692,
                    0.07692305354678655, -0.09090908969557403, 0.11111111107234799,
                    -0.14285714285648404, 0.19999999999999554, -0.3333333333333333);
}

template <class V>
HWY_INLINE V atan2(V y, V x) {
  const auto steep = hn::Gt(hn::Abs(y), hn::Abs(x));
  const V rise = hn::Abs(hn::IfThenElse(steep, x, y));
  const V run = hn::Abs(hn::IfThenElse(steep, y, x));
  // Two zeros lie on the axis, and two infinities on the diagonal.
  const V t = hn::IfThenElse(
      hn::Eq(rise, run), hn::IfThenZeroElse(hn::Eq(run, all<V>(0)), all<V>(1)), hn::Div(rise, run));
  const V square = hn::Mul(t, t);
  V angle = hn::MulAdd(hn::Mul(t, square), atan_series(square), t);
  angle = hn::IfThenElse(steep, hn::Sub(all<V>(std::numbers::pi / 2), angle), angle);
  const auto leftward = hn::Lt(hn::CopySign(all<V>(1), x), all<V>(0));
  return hn::CopySign(hn::IfThenElse(leftward, hn::Sub(all<V>(std::numbers::pi), angle), angle), y);
}

/// The cosine of an angle whose sine is `x`.
template <class V>
HWY_INLINE V other_leg(V x) {
  return hn::Sqrt(hn::Mul(hn::Sub(all<V>(1), x), hn::Add(all<V>(1), x)));
}

}  // namespace spool::cpu::HWY_NAMESPACE::math
HWY_AFTER_NAMESPACE();

#endif
