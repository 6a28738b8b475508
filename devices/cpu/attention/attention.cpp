#include "devices/cpu/attention/attention.h"

#include <atomic>
#include <cmath>

#include "devices/cpu/gemm/tile.h"
#include "devices/cpu/parallel.h"
#include "devices/cpu/tuned.h"
#include "devices/sequence/attention.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/attention/attention.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/simd/vectors-inl.h"

#if SPOOL_HAS_SIMD
#include "devices/cpu/simd/math-inl.h"
// This needs the header above.
#include "devices/cpu/attention/tiles-inl.h"

namespace spool::cpu::HWY_NAMESPACE {
template <class T>
constexpr AttentionRoutines attention_routines_of{attend_blocks<T>, differentiate_heads<T>};
}  // namespace spool::cpu::HWY_NAMESPACE
#endif

namespace spool::cpu {

SPOOL_EXPORT_ROUTINES(AttentionRoutines, attention_routines)

#if HWY_ONCE
namespace {

/// Each of the `parts` of each head is a task.
template <class Kernel>
kernels::Path run_heads(const Kernel& kernel, const kernels::Attention& sizes, int64_t parts,
                        bool (*run)(const Kernel&, int64_t begin, int64_t end)) {
  const int64_t work = sizes.queries / parts * sizes.keys * (sizes.key_size + sizes.value_size) / 8;
  std::atomic<kernels::Path> path = "attention_tiles";
  parallel_for(sizes.batch * sizes.heads * parts, grain_for(work), [&](int64_t begin, int64_t end) {
    if (!run(kernel, begin, end)) path = kernels::declined;
  });
  return path;
}

}  // namespace

kernels::Path run_tuned(const kernels::Attention& attention) {
  const AttentionRoutines* routines = attention_routines(attention.dtype);
  if (!routines) return kernels::declined;
  return run_heads(attention, attention, kernels::divide_up(attention.queries, tile_queries),
                   routines->attend_blocks);
}

kernels::Path run_tuned(const kernels::AttentionGrad& grad) {
  const AttentionRoutines* routines = attention_routines(grad.forward.dtype);
  if (!routines) return kernels::declined;
  return run_heads(grad, grad.forward, 1, routines->differentiate_heads);
}
#endif

}  // namespace spool::cpu
