// Small operations on vectors that the kernels bound by memory share.
#if defined(SPOOL_STREAM_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_STREAM_VECTORS_INL_H
#undef SPOOL_STREAM_VECTORS_INL_H
#else
#define SPOOL_STREAM_VECTORS_INL_H
#endif

#include "devices/cpu/simd/lanes-inl.h"
#include "devices/cpu/simd/traffic.h"

#if SPOOL_HAS_SIMD
HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

/// `to` must lie in a run of whole cache lines if `stream` is set.
template <class T, class Lanes>
HWY_INLINE void store_result(Lanes lanes, Vector<T> v, T* to, bool stream) {
  if (std::is_same_v<Lanes, AllLanes> && stream) {
    hn::Stream(v, Tag<T>(), to);
  } else {
    lanes.store(v, Tag<T>(), to);
  }
}

/// Sets a row to the vectors that `compute(i, lanes)` gives.
template <class T, class Compute>
HWY_INLINE void write_row(T* to, int64_t count, bool stream, const Compute& compute) {
  const bool streams = stream && is_whole_lines(to, count * sizeof(T));
  for_each_vector<T>(count, [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
    store_result(lanes, compute(i, lanes), to + i, streams);
  });
}

/// Integer lanes as wide as T's.
template <class T>
using Word = hwy::MakeUnsigned<T>;

template <class T, class Lanes>
HWY_INLINE void store_as_bytes(Lanes lanes, Vector<Word<T>> words, uint8_t* to) {
  const hn::Rebind<uint8_t, Tag<T>> bytes;
  lanes.store(hn::TruncateTo(bytes, words), bytes, to);
}

/// Sets a row of bools to the masks over lanes of T that `compute(i, lanes)` gives.
template <class T, class Compute>
HWY_INLINE void write_truths(uint8_t* to, int64_t count, bool stream, const Compute& compute) {
  const auto ones = [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
    const Tag<Word<T>> words;
    return hn::IfThenElseZero(hn::RebindMask(words, compute(i, lanes)), hn::Set(words, 1));
  };
  if constexpr (sizeof(T) == 1) {
    write_row(to, count, stream, ones);
  } else {
    for_each_vector<T>(count, [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
      store_as_bytes<T>(lanes, ones(i, lanes), to + i);
    });
  }
}

template <class T, class Bytes>
HWY_INLINE Vector<Word<T>> widened(Bytes bytes) {
  if constexpr (sizeof(T) == 1) {
    return bytes;
  } else if constexpr (sizeof(T) == 4) {
    return hn::PromoteTo(Tag<uint32_t>(), bytes);
  } else {
    return hn::PromoteTo(Tag<uint64_t>(), hn::PromoteTo(hn::Rebind<uint32_t, Tag<T>>(), bytes));
  }
}

template <class T, class Lanes>
HWY_INLINE Vector<Word<T>> load_bytes(Lanes lanes, const uint8_t* from) {
  return widened<T>(lanes.load(hn::Rebind<uint8_t, Tag<T>>(), from));
}

/// a * b, in which a factor of 0 also cancels a NaN or an infinity.
template <class V>
HWY_INLINE V masked_product(V a, V b) {
  const hn::DFromV<V> d;
  const V product = hn::Mul(a, b);
  if (HWY_LIKELY(hn::AllFalse(d, hn::IsNaN(product)))) return product;
  const auto has_zero = hn::Or(hn::Eq(a, hn::Zero(d)), hn::Eq(b, hn::Zero(d)));
  return hn::IfThenZeroElse(hn::And(hn::IsNaN(product), has_zero), product);
}

/// The larger of two vectors' lanes, or a NaN if either is one.
template <class V>
HWY_INLINE V larger(V a, V b) {
  return hn::IfThenElse(hn::Or(hn::Ge(a, b), hn::IsNaN(a)), a, b);
}

template <class V>
HWY_INLINE V smaller(V a, V b) {
  return hn::IfThenElse(hn::Or(hn::Le(a, b), hn::IsNaN(a)), a, b);
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#undef SPOOL_ROUTINES_FOR
#if SPOOL_HAS_SIMD
#define SPOOL_ROUTINES_FOR(name, dtype) \
  ((dtype) == DType::f32 ? &name##_of<float> : (dtype) == DType::f64 ? &name##_of<double> : nullptr)
#else
#define SPOOL_ROUTINES_FOR(name, dtype) nullptr
#endif

#undef SPOOL_ONCE
#if HWY_ONCE
#define SPOOL_ONCE(...) __VA_ARGS__
#else
#define SPOOL_ONCE(...)
#endif

/// Defines `name(dtype)` in spool::cpu, which gives the best instruction set's `name_of<T>`.
#define SPOOL_EXPORT_ROUTINES(Routines, name)                            \
  namespace HWY_NAMESPACE {                                              \
  const Routines* name##_for([[maybe_unused]] DType dtype) {             \
    return SPOOL_ROUTINES_FOR(name, dtype);                              \
  }                                                                      \
  }                                                                      \
  SPOOL_ONCE(HWY_EXPORT(name##_for); const Routines* name(DType dtype) { \
    return HWY_DYNAMIC_DISPATCH(name##_for)(dtype);                      \
  })

#endif
