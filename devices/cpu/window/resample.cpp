// Bilinear and bicubic resizes and adaptive average pools, one axis at a time.
#include "devices/cpu/parallel.h"
#include "devices/cpu/tuned.h"
#include "devices/cpu/window/resample_table.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/window/resample.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

#if SPOOL_HAS_SIMD
template <class T>
HWY_INLINE void mix_rows(const T* from, const double* weights, int64_t count, int64_t inner,
                         T* to) {
  // A row much shorter than a vector goes element by element.
  if (inner < 4) {
    for (int64_t i = 0; i < inner; ++i) {
      double total = 0;
      for (int64_t k = 0; k < count; ++k) total += weights[k] * from[k * inner + i];
      to[i] = static_cast<T>(total);
    }
    return;
  }
  const Tag<T> d;
  for_each_vector<T>(inner, [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
    Vector<T> total = hn::Zero(d);
    for (int64_t k = 0; k < count; ++k) {
      const Vector<T> weight = hn::Set(d, static_cast<T>(weights[k]));
      total = hn::MulAdd(weight, lanes.load(d, from + k * inner + i), total);
    }
    lanes.store(total, d, to + i);
  });
}

template <class T>
void resample_rows(const kernels::Resample& resample, const ResampleTable& table, int64_t begin,
                   int64_t end) {
  const int64_t inner = resample.extents.inner;
  const int64_t targets = std::ssize(table.sums);
  const T* slab =
      static_cast<const T*>(resample.from) + begin / targets * table.source_rows * inner;
  for (int64_t row = begin, target = begin % targets; row < end; ++row) {
    const ResampleTable::Sum& sum = table.sums[target];
    mix_rows(slab + sum.first_source * inner, table.weights.data() + sum.first_weight, sum.count,
             inner, static_cast<T*>(resample.to) + row * inner);
    if (++target == targets) {
      target = 0;
      slab += table.source_rows * inner;
    }
  }
}
#endif

/// Null where there is no SIMD.
ResampleRows resample_routine([[maybe_unused]] DType dtype) {
#if SPOOL_HAS_SIMD
  return detail::visit_float(dtype, []<class T>(T) -> ResampleRows { return resample_rows<T>; });
#else
  return nullptr;
#endif
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(resample_routine);

kernels::Path run_tuned(const kernels::Resample& resample) {
  const ResampleRows routine = HWY_DYNAMIC_DISPATCH(resample_routine)(resample.dtype);
  if (!routine || !ResampleTable::suits(resample)) return kernels::declined;
  const ResampleTable table(resample);
  const int64_t targets = std::ssize(table.sums);
  const int64_t terms = std::ssize(table.weights) / targets + 1;
  parallel_for(resample.extents.outer * targets, grain_for(terms * resample.extents.inner),
               [&](int64_t begin, int64_t end) { routine(resample, table, begin, end); });
  return "row_sums";
}

}  // namespace spool::cpu
#endif
