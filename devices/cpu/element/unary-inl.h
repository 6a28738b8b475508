// Functions of one tensor. Part of element_routines.cpp.

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

/// Huge angles need a reduction by many more digits of pi, which the C library has.
HWY_NOINLINE inline Vector<float> sine_of_any(Vector<float> x, int32_t quarter_turns) {
  float angles[lane_count<float>];
  float sines[lane_count<float>];
  hn::StoreU(x, Tag<float>(), angles);
  hn::StoreU(math::sine(x, quarter_turns), Tag<float>(), sines);
  for (int64_t i = 0; i < lane_count<float>; ++i) {
    if (std::fabs(angles[i]) <= math::largest_angle) continue;
    sines[i] = quarter_turns == 0 ? std::sin(angles[i]) : std::cos(angles[i]);
  }
  return hn::LoadU(Tag<float>(), sines);
}

HWY_INLINE Vector<float> sine(Vector<float> x, int32_t quarter_turns) {
  const bool is_modest =
      hn::AllTrue(Tag<float>(), hn::Le(hn::Abs(x), math::all(math::largest_angle)));
  return is_modest ? math::sine(x, quarter_turns) : sine_of_any(x, quarter_turns);
}

/// Void for a function that has no vector version in T.
template <kernels::UnaryFn fn, class T>
HWY_INLINE auto unary_vector([[maybe_unused]] Vector<T> x) {
  using Fn = kernels::UnaryFn;
  if constexpr (fn == Fn::neg) return hn::Neg(x);
  if constexpr (fn == Fn::abs) return hn::Abs(x);
  if constexpr (fn == Fn::sign) {
    const Tag<T> d;
    return hn::IfThenElse(hn::Gt(hn::Abs(x), hn::Zero(d)), hn::CopySign(hn::Set(d, 1), x), x);
  }
  if constexpr (fn == Fn::relu) return relu(x);
  if constexpr (fn == Fn::sqrt) return hn::Sqrt(x);
  if constexpr (fn == Fn::floor) return hn::Floor(x);
  if constexpr (std::is_same_v<T, float>) {
    if constexpr (fn == Fn::exp) return math::exp(x);
    if constexpr (fn == Fn::expm1) return math::expm1(x);
    if constexpr (fn == Fn::log) return math::log(x);
    if constexpr (fn == Fn::log1p) return math::log1p(x);
    if constexpr (fn == Fn::sin) return sine(x, 0);
    if constexpr (fn == Fn::cos) return sine(x, 1);
    if constexpr (fn == Fn::tan) return hn::Div(sine(x, 0), sine(x, 1));
    if constexpr (fn == Fn::asin) return math::atan2(x, math::other_leg(x));
    if constexpr (fn == Fn::acos) return math::atan2(math::other_leg(x), x);
    if constexpr (fn == Fn::atan) return math::atan2(x, math::all(1));
    if constexpr (fn == Fn::tanh) return math::tanh(x);
    if constexpr (fn == Fn::sigmoid) return math::sigmoid(x);
    if constexpr (fn == Fn::erf) return math::erf(x);
    if constexpr (fn == Fn::gelu) return math::gelu(x);
    if constexpr (fn == Fn::silu) {
      return hn::Mul(math::at_least(x, -math::saturated), math::sigmoid(x));
    }
  }
}

template <kernels::UnaryFn fn, class T>
void unary_row(const void* x, void* y, int64_t count, bool stream) {
  write_row(static_cast<T*>(y), count, stream, [x](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
    return unary_vector<fn, T>(lanes.load(Tag<T>(), static_cast<const T*>(x) + i));
  });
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
