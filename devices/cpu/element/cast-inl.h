// Changes of dtype. Part of element_routines.cpp.

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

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
