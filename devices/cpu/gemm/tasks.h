// How products use threads.
#pragma once

#include <cstdint>

#include "devices/cpu/parallel.h"

namespace spool::cpu::product {

/// Work is cut into at least this many tasks, whatever the number of threads...
inline constexpr int64_t wanted_tasks = 32;
/// ...unless a task would then hold fewer vector multiplications than this.
inline constexpr int64_t least_task_work = 16384;

/// parallel_for over tasks of about `work` vector operations each.
inline void run_tasks(int64_t count, int64_t work, RangeBody body) {
  parallel_for(count, work >= least_task_work ? 1 : least_task_work / (work + 1) + 1, body);
}

}  // namespace spool::cpu::product
