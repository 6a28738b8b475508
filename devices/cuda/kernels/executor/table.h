// Several maps in one launch, whose arguments hold the table of them.
#pragma once

#include "devices/cuda/kernels/executor/executor.h"

namespace spool::cuda {

/// Each block works on one row.
template <class Body, int capacity>
class TableBody {
 public:
  static constexpr int threads = 256;
  static constexpr int resident_blocks = 1;
  using Shared = typename MapBody<Body>::Shared;

  /// Launches the rows so far if there is no room for this one.
  void add(const GpuExecutor& executor, int64_t count, const Body& body) {
    if (size_ == capacity) launch(executor);
    ends_[size_] = first_block(size_) + divide_up(count, threads);
    rows_[size_++] = {count, body};
  }

  void launch(const GpuExecutor& executor) {
    executor.blocks(first_block(size_), *this);
    size_ = 0;
  }

  SPOOL_HD void operator()(Block block, Shared& shared) const {
    int low = 0;
    for (int high = size_ - 1; low < high;) {
      const int middle = (low + high) / 2;
      if (block.index < ends_[middle]) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    rows_[low]({static_cast<int>(block.index - first_block(low)), threads}, shared);
  }

 private:
  SPOOL_HD int64_t first_block(int row) const { return row == 0 ? 0 : ends_[row - 1]; }

  int size_ = 0;
  std::array<int64_t, capacity> ends_{};
  std::array<MapBody<Body>, capacity> rows_{};
};

}  // namespace spool::cuda
