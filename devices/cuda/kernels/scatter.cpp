// Scatter-add without atomics, whose order of additions would differ from run to run.
#include "devices/portable/scatter.h"

#include <algorithm>
#include <bit>

#include "devices/cuda/kernels/dispatch.h"

namespace spool::cuda {
namespace {

/// A thread sums one column of one chain.
template <class T>
struct ChainSumBody {
  kernels::ScatterAdd kernel;
  portable::IndexChains chains;

  SPOOL_HD void operator()(int64_t thread) const {
    const int64_t inner = kernel.extents.inner;
    const int64_t column = thread % inner;
    const int64_t outer = thread / inner / chains.size();
    const int64_t first = chains.start(thread / inner % chains.size());
    if (first < 0) return;
    T& y =
        static_cast<T*>(kernel.y)[(outer * chains.rows + chains.indices[first]) * inner + column];
    const T* const updates =
        static_cast<const T*>(kernel.updates) + outer * chains.index_count * inner + column;
    double total = y;
    for (int64_t k = first; k >= 0; k = chains.next[k]) total += updates[k * inner];
    y = static_cast<T>(total);
  }
};

}  // namespace

kernels::Path run_tuned(const Executor& executor, const kernels::ScatterAdd& kernel) {
  if (!is_floating(kernel.dtype)) return kernels::declined;
  constexpr int64_t enough_threads = 1 << 12;
  const int64_t linkers = std::min({kernel.extents.length, kernel.index_count, enough_threads});
  const auto sum_chains = [&](const portable::IndexChains& chains) {
    detail::visit_float(kernel.dtype, [&]<class T>(T) {
      executor.map(kernel.extents.outer * chains.size() * kernel.extents.inner,
                   ChainSumBody<T>{kernel, chains});
    });
  };
  portable::with_index_chains(executor, kernel, std::bit_ceil<uint64_t>(linkers), sum_chains);
  return "shares";
}

}  // namespace spool::cuda
