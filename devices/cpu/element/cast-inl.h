// Changes of dtype. Part of element_routines.cpp.

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

/// By the rule of detail::convert, in the steps that Highway has.
template <class To, class V>
HWY_INLINE hn::Vec<hn::Rebind<To, hn::DFromV<V>>> converted(V v) {
  using From = hn::TFromV<V>;
  [[maybe_unused]] const hn::DFromV<V> from;
  [[maybe_unused]] const hn::Rebind<To, hn::DFromV<V>> to;
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    v = hn::IfThenZeroElse(hn::IsNaN(v), v);
  }
  if constexpr (std::is_same_v<From, To>) {
    return v;
  } else if constexpr (std::is_integral_v<From> && std::is_integral_v<To> &&
                       sizeof(To) < sizeof(From)) {
    const auto bits = hn::BitCast(hn::RebindToUnsigned<hn::DFromV<V>>(), v);
    return hn::BitCast(to, hn::TruncateTo(hn::Rebind<Word<To>, hn::DFromV<V>>(), bits));
  } else if constexpr (sizeof(To) == 1) {
    return converted<To>(converted<int32_t>(hn::Min(relu(v), hn::Set(from, 255))));
  } else if constexpr (sizeof(From) == 1 && !std::is_same_v<To, int32_t>) {
    return converted<To>(converted<int32_t>(v));
  } else if constexpr (std::is_same_v<From, float> && std::is_same_v<To, int64_t>) {
    return converted<To>(converted<double>(v));
  } else if constexpr (std::is_same_v<From, int64_t> && std::is_same_v<To, float>) {
    // Where f64 would round first, one bit stands for all that it has no room for.
    const V lost = hn::Set(from, 0x7FF);
    const V sticky = hn::AndNot(lost, hn::Or(v, hn::Add(hn::And(v, lost), lost)));
    const auto is_long = hn::Gt(hn::Abs(v), hn::Set(from, int64_t{1} << 53));
    return converted<To>(converted<double>(hn::IfThenElse(is_long, sticky, v)));
  } else if constexpr (sizeof(To) == sizeof(From)) {
    return hn::ConvertTo(to, v);
  } else if constexpr (sizeof(To) > sizeof(From)) {
    return hn::PromoteTo(to, v);
  } else {
    return hn::DemoteTo(to, v);
  }
}

template <class From, class To>
void cast_row(const void* x, void* y, int64_t count, bool stream) {
  using Wider = std::conditional_t<(sizeof(To) > sizeof(From)), To, From>;
  const auto load = [x](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
    return lanes.load(hn::Rebind<From, Tag<Wider>>(), static_cast<const From*>(x) + i);
  };
  if constexpr (std::is_same_v<To, bool>) {
    write_truths<From>(static_cast<uint8_t*>(y), count, stream,
                       [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
                         return hn::Not(hn::Eq(load(i, lanes), hn::Zero(Tag<From>())));
                       });
  } else if constexpr (sizeof(To) == sizeof(Wider)) {
    write_row(static_cast<To*>(y), count, stream, [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
      return converted<To>(load(i, lanes));
    });
  } else {
    const hn::Rebind<To, Tag<From>> narrow;
    const bool streams = stream && is_whole_lines(y, count * sizeof(To));
    for_each_vector<From>(count, [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
      const auto v = converted<To>(load(i, lanes));
      if constexpr (sizeof(To) > 1) {
        if (streams) return hn::Stream(v, narrow, static_cast<To*>(y) + i);
      }
      lanes.store(v, narrow, static_cast<To*>(y) + i);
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
  if (from == f32 && to == f16) return shorten_row<f16>;
  if (from == f32 && to == bf16) return shorten_row<bf16>;
  if (from == f16 && to == f32) return widen_row<f16>;
  if (from == bf16 && to == f32) return widen_row<bf16>;
  if (from == f16 || from == bf16 || to == f16 || to == bf16) return nullptr;
  // A bool is a byte of 0 or 1.
  return detail::visit_number(
      from == boolean ? u8 : from, [to]<class From>(From) -> ElementRoutines::Map {
        if (to == boolean) return cast_row<From, bool>;
        return detail::visit_number(
            to, []<class To>(To) -> ElementRoutines::Map { return cast_row<From, To>; });
      });
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
