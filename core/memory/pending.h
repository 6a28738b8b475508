// Tensors whose values are still to be computed, as those inside `compile` are.
#pragma once

#include <spool/error.h>

#include <string_view>

namespace spool::detail {

/// A mapped tensor is one example of many inside vmap, and never has values.
enum class Readiness : uint8_t { ready, pending, lost, mapped };

struct MappedValuesRead : Error {
  using Error::Error;
};

/// Work that has been put off. Any thread may have it done.
class PendingWork {
 public:
  /// Afterwards each of its tensors is ready, or lost if this throws. `cause` is for the profiler.
  virtual void finish(std::string_view cause) = 0;
  /// Its thread is about to take memory, which eager code might have freed by now.
  virtual void make_room(int64_t bytes) = 0;

  /// What the calling thread is adding to, or null.
  static PendingWork*& of_this_thread() {
    thread_local constinit PendingWork* work = nullptr;
    return work;
  }

 protected:
  ~PendingWork() = default;
};

/// Call this before anything that would show or change how this thread's earlier ops run.
inline void finish_pending_work(std::string_view cause) {
  if (PendingWork* work = PendingWork::of_this_thread()) work->finish(cause);
}

}  // namespace spool::detail
