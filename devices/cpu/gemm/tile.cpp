// Compiles the routines of tile.h for each instruction set.
#include "devices/cpu/gemm/tile.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/gemm/tile.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/gemm/pack-inl.h"
#include "devices/cpu/gemm/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {
namespace {

#if SPOOL_HAS_SIMD
template <class T>
void dot_rows(const T* from, int64_t count, int64_t step, int64_t columns, const T* vector, T* to) {
  constexpr int together = 4;
  const Tag<T> d;
  for (int64_t first = 0; first < count; first += together) {
    const T* rows[together];
    Vector<T> sums[together];
    SPOOL_UNROLL
    for (int r = 0; r < together; ++r) {
      rows[r] = from + std::min(first + r, count - 1) * step;
      sums[r] = hn::Zero(d);
    }
    for_each_vector<T>(columns, [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
      const Vector<T> factor = lanes.load(d, vector + i);
      SPOOL_UNROLL
      for (int r = 0; r < together; ++r) {
        sums[r] = hn::MulAdd(lanes.load(d, rows[r] + i), factor, sums[r]);
      }
    });
    SPOOL_UNROLL
    for (int r = 0; r < together; ++r) {
      if (first + r < count) to[first + r] = hn::GetLane(hn::SumOfLanes(d, sums[r]));
    }
  }
}
#endif

template <class T>
const product::TileKernels<T>* kernels_for() {
#if SPOOL_HAS_SIMD
  static constexpr product::TileKernels<T> kernels = {
      lane_count<T>,   tile_vectors, cache_bytes, &multiply_block<T>,
      &pack_panels<T>, &sum_rows<T>, &dot_rows<T>};
  return &kernels;
#else
  return nullptr;
#endif
}

const product::TileKernels<float>* f32_tile_kernels() { return kernels_for<float>(); }
const product::TileKernels<double>* f64_tile_kernels() { return kernels_for<double>(); }

}  // namespace
}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(f32_tile_kernels);
HWY_EXPORT(f64_tile_kernels);

template <>
const product::TileKernels<float>* product::tile_kernels() {
  return HWY_DYNAMIC_DISPATCH(f32_tile_kernels)();
}

template <>
const product::TileKernels<double>* product::tile_kernels() {
  return HWY_DYNAMIC_DISPATCH(f64_tile_kernels)();
}

}  // namespace spool::cpu
#endif
