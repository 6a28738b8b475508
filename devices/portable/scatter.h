// How the tuned scatter-add kernels share out their work.
#pragma once

#include "core/function_ref.h"
#include "devices/kernels/index.h"
#include "devices/portable/portable.h"

namespace spool::portable {

/// Links the updates that land on each row, so that one thread can sum them in order. There is a
/// chain for each row, or for each index if those are fewer. -1 ends one.
struct IndexChains {
  const int64_t* indices;
  int64_t index_count;
  int64_t rows;
  int64_t* first;  ///< For each row, but set only for those that `start` reads.
  int64_t* next;   ///< For each index.

  SPOOL_HD bool is_by_row() const { return rows <= index_count; }
  SPOOL_HD int64_t size() const { return is_by_row() ? rows : index_count; }
  SPOOL_HD bool is_row(int64_t index) const { return index >= 0 && index < rows; }

  /// The position of a chain's first index, or -1 if it is empty.
  SPOOL_HD int64_t start(int64_t chain) const {
    if (is_by_row()) return first[chain];
    return is_row(indices[chain]) && first[indices[chain]] == chain ? chain : -1;
  }
};

/// `linkers` threads, a power of two, each read all the indices and link a share of the rows.
void with_index_chains(const Executor& executor, const kernels::ScatterAdd& kernel, int64_t linkers,
                       detail::FunctionRef<void(const IndexChains&)> use);

}  // namespace spool::portable
