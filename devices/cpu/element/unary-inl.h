// Functions of one tensor. Part of element_routines.cpp.

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

/// Huge angles need a reduction by many more digits of pi, which the C library has.
template <class T>
HWY_NOINLINE Vector<T> sine_of_any(Vector<T> x, int32_t quarter_turns) {
  T angles[lane_count<T>];
  T sines[lane_count<T>];
  hn::StoreU(x, Tag<T>(), angles);
  hn::StoreU(math::sine(x, quarter_turns), Tag<T>(), sines);
  for (int64_t i = 0; i < lane_count<T>; ++i) {
    if (std::fabs(angles[i]) <= math::largest_angle<Vector<T>>) continue;
    sines[i] = quarter_turns == 0 ? std::sin(angles[i]) : std::cos(angles[i]);
  }
  return hn::LoadU(Tag<T>(), sines);
}

template <class T>
HWY_INLINE Vector<T> sine(Vector<T> x, int32_t quarter_turns) {
  const Tag<T> d;
  const bool is_modest =
      hn::AllTrue(d, hn::Le(hn::Abs(x), hn::Set(d, math::largest_angle<Vector<T>>)));
  return HWY_LIKELY(is_modest) ? math::sine(x, quarter_turns) : sine_of_any<T>(x, quarter_turns);
}

/// A vector, or for a test a mask. Void for a function that has no vector version in T.
template <kernels::UnaryFn fn, std::floating_point T>
HWY_INLINE auto unary_vector([[maybe_unused]] Vector<T> x) {
  using Fn = kernels::UnaryFn;
  [[maybe_unused]] const Tag<T> d;
  if constexpr (fn == Fn::neg) return hn::Neg(x);
  if constexpr (fn == Fn::abs) return hn::Abs(x);
  if constexpr (fn == Fn::sign) {
    return hn::IfThenElse(hn::Gt(hn::Abs(x), hn::Zero(d)), hn::CopySign(hn::Set(d, 1), x), x);
  }
  if constexpr (fn == Fn::relu) return relu(x);
  if constexpr (fn == Fn::sqrt) return hn::Sqrt(x);
  if constexpr (fn == Fn::floor) return hn::Floor(x);
  if constexpr (fn == Fn::ceil) return hn::Ceil(x);
  if constexpr (fn == Fn::round) return hn::Round(x);
  if constexpr (fn == Fn::exp) return math::exp(x);
  if constexpr (fn == Fn::expm1) return math::expm1(x);
  if constexpr (fn == Fn::log) return math::log(x);
  if constexpr (fn == Fn::log1p) return math::log1p(x);
  if constexpr (fn == Fn::sin) return sine<T>(x, 0);
  if constexpr (fn == Fn::cos) return sine<T>(x, 1);
  if constexpr (fn == Fn::tan) return hn::Div(sine<T>(x, 0), sine<T>(x, 1));
  if constexpr (fn == Fn::asin) return math::atan2(x, math::other_leg(x));
  if constexpr (fn == Fn::acos) return math::atan2(math::other_leg(x), x);
  if constexpr (fn == Fn::atan) return math::atan2(x, hn::Set(d, 1));
  if constexpr (fn == Fn::tanh) return math::tanh(x);
  if constexpr (fn == Fn::sigmoid) return math::sigmoid(x);
  if constexpr (fn == Fn::erf) return math::erf(x);
  if constexpr (fn == Fn::gelu) return math::gelu(x);
  if constexpr (fn == Fn::silu)
    return hn::Mul(math::at_least(x, -math::saturated), math::sigmoid(x));
  if constexpr (fn == Fn::softplus) return hn::Add(relu(x), math::log1p(math::falloff(x)));
  if constexpr (fn == Fn::is_nan) return hn::IsNaN(x);
  if constexpr (fn == Fn::is_finite) return hn::IsFinite(x);
}

template <kernels::UnaryFn fn, std::integral T>
HWY_INLINE auto unary_vector([[maybe_unused]] Vector<T> x) {
  using Fn = kernels::UnaryFn;
  [[maybe_unused]] const Tag<T> d;
  if constexpr (fn == Fn::neg) return hn::Sub(hn::Zero(d), x);
  if constexpr (fn == Fn::abs && std::is_signed_v<T>) return hn::Abs(x);
  if constexpr (fn == Fn::abs && std::is_unsigned_v<T>) return x;
  if constexpr (fn == Fn::sign) {
    return hn::Max(hn::Min(x, hn::Set(d, 1)), hn::Set(d, std::is_signed_v<T> ? -1 : 0));
  }
  if constexpr (fn == Fn::relu) return hn::Max(x, hn::Zero(d));
}

template <kernels::UnaryFn fn, class T>
void unary_row(const void* x, void* y, int64_t count, bool stream) {
  const auto compute = [x](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
    return unary_vector<fn, T>(lanes.load(Tag<T>(), static_cast<const T*>(x) + i));
  };
  if constexpr (kernels::gives_bool<fn>) {
    write_truths<T>(static_cast<uint8_t*>(y), count, stream, compute);
  } else {
    write_row(static_cast<T*>(y), count, stream, compute);
  }
}

template <class T>
ElementRoutines::Map unary_routine(kernels::UnaryFn function) {
  ElementRoutines::Map routine = nullptr;
  visit_function(function, [&]<kernels::UnaryFn fn>() {
    using Result = decltype(unary_vector<fn, T>(hn::Zero(Tag<T>())));
    if constexpr (!std::is_void_v<Result>) routine = unary_row<fn, T>;
  });
  return routine;
}

template <class T>
Specials find_specials(const void* data, int64_t count) {
  const Tag<T> d;
  const T* x = static_cast<const T*>(data);
  auto zeros = hn::FirstN(d, 0);
  // A finite number less itself has no bit set.
  auto differences = hn::Zero(d);
  int64_t i = 0;
  for (; i + lane_count<T> <= count; i += lane_count<T>) {
    const auto v = hn::LoadU(d, x + i);
    zeros = hn::Or(zeros, hn::Eq(v, hn::Zero(d)));
    const auto twice = hn::Add(v, v);
    differences = hn::Or(differences, hn::Sub(twice, twice));
  }
  Specials found{!hn::AllFalse(d, zeros), !hn::AllFalse(d, hn::IsNaN(differences))};
  for (; i < count; ++i) {
    found.zero |= x[i] == 0;
    found.spoilt |= !std::isfinite(2 * x[i]);
  }
  return found;
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
