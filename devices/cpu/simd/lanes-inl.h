// What every SIMD kernel shares: whole and partial vectors, and a loop over a row with its tail.
// A source includes this once for each instruction set, hence the guard that toggles.
#if defined(SPOOL_SIMD_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_SIMD_LANES_INL_H
#undef SPOOL_SIMD_LANES_INL_H
#else
#define SPOOL_SIMD_LANES_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>

/// False where Highway only emulates vectors. Kernels compile nothing there, and decline.
#define SPOOL_HAS_SIMD (HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128)

/// Goes before the body of a lambda that handles vectors, which a call would send through memory.
#define SPOOL_SIMD_LAMBDA HWY_ATTR __attribute__((always_inline))

/// Goes before a short loop over an array of vectors, which lives in registers only if unrolled.
#define SPOOL_UNROLL _Pragma("GCC unroll 32")

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Highway's tag for the widest vector of T, that vector, and its length. The build leaves out the
/// instruction sets whose length is unknown until run time.
template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vector = hn::Vec<Tag<T>>;
template <class T>
inline constexpr int64_t lane_count = hn::MaxLanes(Tag<T>());

/// Hides how a pointer was made, so that the optimiser keeps it in one register and adds to that.
template <class T>
HWY_INLINE T* opaque(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

/// Whether the target has a fast masked load, or store, that leaves the other lanes' memory alone.
/// AVX2's masked store takes AMD's CPUs longer than storing by halves does.
template <class T>
inline constexpr bool masks_loads =
    HWY_ARCH_X86 && (HWY_TARGET <= HWY_AVX3 || (HWY_TARGET == HWY_AVX2 && sizeof(T) >= 4));
template <class T>
inline constexpr bool masks_stores = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3;

#if SPOOL_HAS_SIMD
/// Reads `count` elements, from 0 to a whole vector, and no others. The other lanes are 0.
template <class D>
HWY_INLINE hn::Vec<D> load_first(D d, const hn::TFromD<D>* from, int64_t count) {
  constexpr int64_t half = hn::MaxLanes(D()) / 2;
  if constexpr (masks_loads<hn::TFromD<D>>) {
    return hn::MaskedLoad(hn::FirstN(d, count), d, from);
  } else if constexpr (half == 0) {
    return count > 0 ? hn::LoadU(d, from) : hn::Zero(d);
  } else {
    const hn::Half<D> halves;
    const int64_t whole = count >= half ? half : 0;
    const auto rest = load_first(halves, from + whole, count - whole);
    return whole > 0 ? hn::Combine(d, rest, hn::LoadU(halves, from))
                     : hn::Combine(d, hn::Zero(halves), rest);
  }
}

/// Writes `count` elements, from 0 to a whole vector, and no others.
template <class D>
HWY_INLINE void store_first(hn::Vec<D> v, D d, hn::TFromD<D>* to, int64_t count) {
  constexpr int64_t half = hn::MaxLanes(D()) / 2;
  if constexpr (masks_stores<hn::TFromD<D>>) {
    hn::BlendedStore(v, hn::FirstN(d, count), d, to);
  } else if constexpr (half == 0) {
    if (count > 0) hn::StoreU(v, d, to);
  } else {
    const hn::Half<D> halves;
    auto rest = hn::LowerHalf(halves, v);
    if (count >= half) {
      hn::StoreU(rest, halves, to);
      rest = hn::UpperHalf(halves, v);
      to += half;
      count -= half;
    }
    store_first(rest, halves, to, count);
  }
}

/// Moves whole vectors. Code that takes either this or `FirstLanes` gives the same bits in a row's
/// body as in its tail.
struct AllLanes {
  template <class D>
  HWY_INLINE hn::Vec<D> load(D d, const hn::TFromD<D>* from) const {
    return hn::LoadU(d, from);
  }
  template <class D>
  HWY_INLINE void store(hn::Vec<D> v, D d, hn::TFromD<D>* to) const {
    hn::StoreU(v, d, to);
  }
};

/// Moves the first `count` lanes of vectors.
struct FirstLanes {
  int64_t count;

  template <class D>
  HWY_INLINE hn::Vec<D> load(D d, const hn::TFromD<D>* from) const {
    return load_first(d, from, count);
  }
  template <class D>
  HWY_INLINE void store(hn::Vec<D> v, D d, hn::TFromD<D>* to) const {
    store_first(v, d, to, count);
  }
};

/// Calls `body(i, lanes)` at each vector of a row of `count` elements of T. `lanes` is AllLanes,
/// or FirstLanes for a tail.
template <class T, class Body>
HWY_INLINE void for_each_vector(int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + lane_count<T> <= count; i += lane_count<T>) body(i, AllLanes{});
  if (i < count) body(i, FirstLanes{count - i});
}

#endif

/// max(v, 0), except that NaN stays NaN, which Highway's Max does not promise.
template <class V>
HWY_INLINE V relu(V v) {
  return hn::IfThenZeroElse(hn::Le(v, hn::Zero(hn::DFromV<V>())), v);
}

/// The same, and no more than `ceiling`.
template <class V>
HWY_INLINE V relu(V v, hn::TFromV<V> ceiling) {
  const V most = hn::Set(hn::DFromV<V>(), ceiling);
  return relu(hn::IfThenElse(hn::Gt(v, most), most, v));
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
