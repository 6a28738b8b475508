#include "devices/kernels/index.h"

#include "devices/kernels/divide_up.h"
#include "devices/portable/portable.h"
#include "devices/portable/scatter.h"

namespace spool::portable {
namespace {

/// Finds the lowest position of a bad index, or `count` if there is none.
struct BadIndexReducer {
  using Value = int64_t;
  static constexpr int64_t run = 16;  ///< The indices in one load.
  kernels::CheckIndices kernel;
  kernels::IndexFault* fault;

  SPOOL_HD Value load(ReducePosition at) const {
    for (int64_t i = at.offset * run; i < (at.offset + 1) * run && i < kernel.count; ++i) {
      if (kernel.indices[i] < 0 || kernel.indices[i] >= kernel.bound) return i;
    }
    return kernel.count;
  }
  SPOOL_HD Value combine(Value a, Value b) const { return a < b ? a : b; }
  SPOOL_HD void store(int64_t /*output*/, Value position) const {
    if (position == kernel.count || fault->op) return;
    *fault = {kernel.op,    kernel.noun,     position, kernel.indices[position],
              kernel.bound, kernel.complaint};
  }
};

/// Copies `run` consecutive elements for each index, which spares a CPU most of the divisions.
template <class T>
struct GatherBody {
  kernels::Gather kernel;
  int64_t run;

  SPOOL_HD void operator()(int64_t piece) const {
    const int64_t first = piece * run;
    const int64_t inner = kernel.extents.inner;
    const int64_t row = first / inner;
    const int64_t index = kernel.indices[row % kernel.index_count];
    T* const y = static_cast<T*>(kernel.y) + first;
    if (index < 0 || index >= kernel.extents.length) {
      for (int64_t i = 0; i < run; ++i) y[i] = 0;
      return;
    }
    const int64_t source_row = row / kernel.index_count * kernel.extents.length + index;
    const T* const x = static_cast<const T*>(kernel.x) + source_row * inner + (first - row * inner);
    for (int64_t i = 0; i < run; ++i) y[i] = x[i];
  }
};

struct IotaBody {
  int64_t* y;

  SPOOL_HD void operator()(int64_t i) const { y[i] = i; }
};

struct LinkBody {
  IndexChains chains;
  int64_t linkers;

  SPOOL_HD void operator()(int64_t linker) const {
    const auto owns = [&](int64_t row) {
      return (row & (linkers - 1)) == linker && chains.is_row(row);
    };
    for (int64_t chain = 0; chain < chains.size(); ++chain) {
      const int64_t row = chains.is_by_row() ? chain : chains.indices[chain];
      if (owns(row)) chains.first[row] = -1;
    }
    for (int64_t k = chains.index_count - 1; k >= 0; --k) {
      const int64_t row = chains.indices[k];
      if (!owns(row)) continue;
      chains.next[k] = chains.first[row];
      chains.first[row] = k;
    }
  }
};

/// Each index owns `run` columns of one outer slab and walks all the updates, so none can race.
template <class T>
struct ScatterAddBody {
  kernels::ScatterAdd kernel;
  int64_t run;
  RunningTotal<T>* totals;  ///< One for each element of y, but set only in the rows that change.

  SPOOL_HD void operator()(int64_t piece) const {
    const int64_t rows = kernel.extents.length;
    const int64_t inner = kernel.extents.inner;
    const int64_t outer = piece * run / inner;
    const int64_t column = piece * run % inner;
    const auto for_each_element = [&](bool all_rows, const auto& visit) {
      for (int64_t k = 0; k < (all_rows ? rows : kernel.index_count); ++k) {
        const int64_t row = all_rows ? k : kernel.indices[k];
        if (row < 0 || row >= rows) continue;
        const int64_t at = (outer * rows + row) * inner + column;
        const int64_t from = (outer * kernel.index_count + k) * inner + column;
        for (int64_t i = 0; i < run; ++i) visit(at + i, from + i);
      }
    };
    T* const y = static_cast<T*>(kernel.y);
    const T* const updates = static_cast<const T*>(kernel.updates);
    const bool is_dense = rows <= 8 * kernel.index_count;
    for_each_element(is_dense, [&](int64_t at, int64_t) { totals[at] = y[at]; });
    for_each_element(false, [&](int64_t at, int64_t from) { totals[at] += updates[from]; });
    for_each_element(is_dense, [&](int64_t at, int64_t) { y[at] = static_cast<T>(totals[at]); });
  }
};

/// The longest power of two up to 16 that divides `inner`.
int64_t run_length_within(int64_t inner) {
  int64_t run = 16;
  while (inner % run != 0) run /= 2;
  return run;
}

}  // namespace

void run(const Executor& executor, const kernels::CheckIndices& kernel) {
  executor.reduce({1, kernels::divide_up(kernel.count, BadIndexReducer::run), 1},
                  BadIndexReducer{kernel, executor.fault()});
}

void run(const Executor& executor, const kernels::Gather& kernel) {
  const int64_t run = run_length_within(kernel.extents.inner);
  const int64_t count = kernel.extents.outer * kernel.index_count * kernel.extents.inner;
  detail::visit_bits(kernel.dtype, [&]<class T>(T) {
    executor.map(count / run, GatherBody<T>{kernel, run}, run);
  });
}

void run(const Executor& executor, const kernels::Iota& kernel) {
  executor.map(kernel.count, IotaBody{kernel.y});
}

void with_index_chains(const Executor& executor, const kernels::ScatterAdd& kernel, int64_t linkers,
                       detail::FunctionRef<void(const IndexChains&)> use) {
  if (kernel.index_count == 0) return;
  const int64_t rows = kernel.extents.length;
  const detail::Scratch<int64_t> links(rows + kernel.index_count, executor.memory());
  const IndexChains chains{kernel.indices, kernel.index_count, rows, links.data(),
                           links.data() + rows};
  executor.map(linkers, LinkBody{chains, linkers}, kernel.index_count);
  use(chains);
}

void run(const Executor& executor, const kernels::ScatterAdd& kernel) {
  const int64_t run = run_length_within(kernel.extents.inner);
  detail::visit_number(kernel.dtype, [&]<class T>(T) {
    const detail::Scratch<RunningTotal<T>> totals(kernel.extents.count(), executor.memory());
    executor.map(kernel.extents.outer * kernel.extents.inner / run,
                 ScatterAddBody<T>{kernel, run, totals.data()}, kernel.index_count * run);
  });
}

}  // namespace spool::portable
