// Functions of one tensor, and casts. Part of element_routines.cpp.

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

template <class From, class To>
void cast_row(const void* x, void* y, int64_t count, bool stream) {
  const auto* from = static_cast<const From*>(x);
  if constexpr (std::is_same_v<From, double>) {
    const hn::Rebind<float, Tag<double>> narrow;
    for_each_vector<double>(count, [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
      const auto v = hn::DemoteTo(narrow, lanes.load(Tag<double>(), from + i));
      lanes.store(v, narrow, static_cast<float*>(y) + i);
    });
  } else {
    write_row(static_cast<To*>(y), count, stream, [from](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
      const auto v = lanes.load(hn::Rebind<From, Tag<To>>(), from + i);
      if constexpr (std::is_same_v<From, float>) {
        return hn::PromoteTo(Tag<To>(), v);
      } else {
        return hn::ConvertTo(Tag<To>(), hn::PromoteTo(Tag<int32_t>(), v));
      }
    });
  }
}

template <DType from>
void widen_row(const void* x, void* y, int64_t count, bool stream) {
  write_row(static_cast<float*>(y), count, stream, [x](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
    const Tag<float> d;
    const auto halves =
        lanes.load(hn::Rebind<uint16_t, Tag<float>>(), static_cast<const uint16_t*>(x) + i);
    if constexpr (from == DType::f16) {
      return hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, Tag<float>>(), halves));
    } else {
      return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(Tag<uint32_t>(), halves)));
    }
  });
}

/// Rounds to nearest, ties to even. A NaN keeps only its sign.
template <DType to>
void shorten_row(const void* x, void* y, int64_t count, bool /*stream*/) {
  const Tag<float> d;
  const Tag<uint32_t> words;
  const hn::Rebind<uint16_t, Tag<float>> halves;
  for_each_vector<float>(count, [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
    auto v = lanes.load(d, static_cast<const float*>(x) + i);
    v = hn::IfThenElse(hn::IsNaN(v), hn::CopySign(hn::Set(d, NAN), v), v);
    uint16_t* const target = static_cast<uint16_t*>(y) + i;
    if constexpr (to == DType::f16) {
      const auto rounded = hn::DemoteTo(hn::Rebind<hwy::float16_t, Tag<float>>(), v);
      lanes.store(hn::BitCast(halves, rounded), halves, target);
    } else {
      // Highway's own conversion truncates.
      const auto bits = hn::BitCast(words, v);
      const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
      const auto rounded = hn::Add(hn::Add(bits, odd), hn::Set(words, 0x7FFF));
      lanes.store(hn::TruncateTo(halves, hn::ShiftRight<16>(rounded)), halves, target);
    }
  });
}

inline ElementRoutines::Map cast_routine(DType from, DType to) {
  using enum DType;
  if (from == f32 && to == f64) return cast_row<float, double>;
  if (from == f32 && to == f16) return shorten_row<f16>;
  if (from == f32 && to == bf16) return shorten_row<bf16>;
  if (from == f64 && to == f32) return cast_row<double, float>;
  if (from == f16 && to == f32) return widen_row<f16>;
  if (from == bf16 && to == f32) return widen_row<bf16>;
  return (from == u8 || from == boolean) && to == f32 ? cast_row<uint8_t, float> : nullptr;
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
