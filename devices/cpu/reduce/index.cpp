// Looks up whole rows, as an embedding does, and adds to them.
#include "devices/kernels/index.h"

#include <cstring>

#include "devices/cpu/element/element_routines.h"
#include "devices/cpu/reduce/reduction_routines.h"
#include "devices/cpu/simd/traffic.h"
#include "devices/cpu/tuned.h"
#include "devices/portable/scatter.h"

namespace spool::cpu {

kernels::Path run_tuned(const kernels::Gather& gather) {
  const kernels::AxisExtents& extents = gather.extents;
  if (extents.inner < fewest_tuned_elements || !element_routines(DType::f32))
    return kernels::declined;
  const int64_t row_bytes = extents.inner * size_of(gather.dtype);
  const int64_t rows = extents.outer * gather.index_count;
  parallel_for(rows, grain_for(extents.inner), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      void* to = advanced(gather.y, row * extents.inner, gather.dtype);
      const int64_t index = gather.indices[row % gather.index_count];
      if (index < 0 || index >= extents.length) {
        std::memset(to, 0, row_bytes);
      } else {
        const int64_t source = row / gather.index_count * extents.length + index;
        std::memcpy(to, advanced(gather.x, source * extents.inner, gather.dtype), row_bytes);
      }
    }
  });
  return "rows";
}

kernels::Path run_tuned(const kernels::ScatterAdd& scatter) {
  const kernels::AxisExtents& extents = scatter.extents;
  const ReductionRoutines* routines = reduction_routines(scatter.dtype);
  if (extents.inner < fewest_tuned_elements || !routines) return kernels::declined;
  const portable::HostExecutor executor(detail::host_memory(), nullptr);
  portable::with_index_chains(executor, scatter, 1, [&](const portable::IndexChains& chains) {
    const auto add_chain = [&](int64_t line) {
      const int64_t outer = line / chains.size();
      const int64_t first = chains.start(line % chains.size());
      if (first < 0) return;
      const int64_t row = outer * extents.length + scatter.indices[first];
      routines->add_chain(
          advanced(scatter.updates, outer * scatter.index_count * extents.inner, scatter.dtype),
          extents.inner, chains.next, first,
          advanced(scatter.y, row * extents.inner, scatter.dtype));
    };
    executor.map(extents.outer * chains.size(), add_chain,
                 scatter.index_count / chains.size() * extents.inner);
  });
  return "rows";
}

}  // namespace spool::cpu
