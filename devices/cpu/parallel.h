// All of Spool's CPU threading.
#pragma once

#include <spool/error.h>

#include <cstdint>

#include "core/function_ref.h"

namespace spool::cpu {

using RangeBody = detail::FunctionRef<void(int64_t begin, int64_t end)>;

SPOOL_API void run_in_parallel(int64_t count, int64_t grain, RangeBody body);

/// From now on this thread runs its loops as if it were the only one, which changes no result.
void keep_loops_on_this_thread();

/// While it exists, this thread runs its loops alone, since the others have work of their own.
class WorkingAlone {
 public:
  WorkingAlone();
  WorkingAlone(const WorkingAlone&) = delete;
  WorkingAlone& operator=(const WorkingAlone&) = delete;
  ~WorkingAlone();

  /// Work need not be cut into tasks then. It does not depend on the number of threads.
  static bool is_on();
};

/// Calls `body(begin, end)` on ranges that cover [0, count), on the caller's thread alone if
/// `count` is at most `grain`. Where the ranges split depends on the thread count, so no result may
/// depend on it: make each index a piece of work that is fixed by the problem's size.
template <class Body>
void parallel_for(int64_t count, int64_t grain, const Body& body) {
  if (count > grain) {
    run_in_parallel(count, grain, body);
  } else if (count > 0) {
    body(int64_t{0}, count);
  }
}

/// The grain for indices that each cost about `cost` simple operations on an element.
constexpr int64_t grain_for(int64_t cost) {
  constexpr int64_t worth_a_task = 16384;
  return cost >= worth_a_task ? 1 : worth_a_task / (cost > 1 ? cost : 1);
}

}  // namespace spool::cpu
