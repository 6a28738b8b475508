#include "devices/cpu/parallel.h"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>
#include <pthread.h>
#include <spool/runtime.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "core/fail.h"
#include "core/fork_safe_mutex.h"

namespace spool {
namespace {

thread_local int lone_scopes = 0;
thread_local bool keeps_its_loops = false;

struct ThreadChoice {
  /// TBB starts no more threads than there are cores unless it is told to.
  std::optional<tbb::global_control> oversubscription;
  /// Empty by default: kernels then share the caller's arena with the rest of the program.
  std::optional<tbb::task_arena> arena;
};

struct Threading {
  detail::ForkSafeMutex mutex;
  /// Shared with the running kernels, so that it may be replaced meanwhile.
  std::shared_ptr<ThreadChoice> choice = std::make_shared<ThreadChoice>();
  bool has_used_tbb = false;
  /// A forked child has none of TBB's threads, and may find their locks held.
  bool has_lost_tbb = false;
};

Threading& threading() {
  static Threading& state = *new Threading;
  return state;
}

[[maybe_unused]] const int fork_handler =
    (threading(),
     pthread_atfork(nullptr, nullptr, [] { threading().has_lost_tbb = threading().has_used_tbb; }));

/// The caller holds the mutex.
int thread_count(const Threading& state) {
  if (state.has_lost_tbb || keeps_its_loops) return 1;
  const auto& arena = state.choice->arena;
  return arena ? arena->max_concurrency() : tbb::this_task_arena::max_concurrency();
}

/// One thread's share of a loop. It is taken in shrinking bites, so that most of it runs as a few
/// long ranges and a thread that ends early can still help with the rest.
struct alignas(64) Share {
  std::atomic<int64_t> next;
  int64_t end;

  /// Whoever takes the last bite counts `open_shares` down.
  void finish(int64_t grain, cpu::RangeBody body, std::atomic<int64_t>& open_shares) {
    for (int64_t begin = next.load(std::memory_order_relaxed); begin < end;) {
      const int64_t stop = std::min(begin + std::max(grain, (end - begin) / 3), end);
      if (!next.compare_exchange_weak(begin, stop, std::memory_order_relaxed)) continue;
      if (stop == end) open_shares.fetch_sub(1, std::memory_order_relaxed);
      body(begin, stop);
      begin = next.load(std::memory_order_relaxed);
    }
  }
};

void run_in_shares(int64_t count, int64_t grain, int64_t threads, cpu::RangeBody body,
                   tbb::task_group_context& context) {
  const int64_t parts = std::min(threads, (count - 1) / grain + 1);
  std::vector<Share> shares(parts);
  for (int64_t i = 0, begin = 0; i < parts; begin = shares[i++].end) {
    shares[i].next.store(begin, std::memory_order_relaxed);
    shares[i].end = begin + count / parts + (i < count % parts ? 1 : 0);
  }
  alignas(64) std::atomic<int64_t> open_shares = parts;
  const auto start_with = [&](int64_t own) {
    for (int64_t i = 0; i < parts && open_shares.load(std::memory_order_relaxed) > 0; ++i) {
      shares[(own + i) % parts].finish(grain, body, open_shares);
    }
  };
  // This partitioner sends each share to the same thread every time, whose cache may still hold it.
  tbb::parallel_for(int64_t{0}, parts, start_with, tbb::static_partitioner(), context);
}

}  // namespace

void set_num_threads(int count) {
  constexpr int most_threads = 4096;
  if (count < 0 || count > most_threads) {
    detail::fail("set_num_threads", "{} is not between 1 and {}; 0 means every core", count,
                 most_threads);
  }
  Threading& state = threading();
  const std::scoped_lock lock(state.mutex);
  if (state.has_lost_tbb) return;
  state.choice = std::make_shared<ThreadChoice>();
  if (count > tbb::info::default_concurrency()) {
    state.choice->oversubscription.emplace(tbb::global_control::max_allowed_parallelism, count);
  }
  if (count > 0) state.choice->arena.emplace(count);
}

int num_threads() {
  const std::scoped_lock lock(threading().mutex);
  return thread_count(threading());
}

void cpu::keep_loops_on_this_thread() { keeps_its_loops = true; }

cpu::WorkingAlone::WorkingAlone() { ++lone_scopes; }

cpu::WorkingAlone::~WorkingAlone() { --lone_scopes; }

bool cpu::WorkingAlone::is_on() { return lone_scopes > 0; }

void cpu::run_in_parallel(int64_t count, int64_t grain, RangeBody body) {
  if (WorkingAlone::is_on()) return body(0, count);
  Threading& state = threading();
  std::unique_lock lock(state.mutex);
  const std::shared_ptr<ThreadChoice> choice = state.choice;
  const int threads = thread_count(state);
  state.has_used_tbb |= threads > 1;
  lock.unlock();
  if (threads == 1) {
    body(0, count);
    return;
  }
  // A context of its own keeps a user's cancelled loop from leaving an output half written. It also
  // gives every thread the caller's rounding and flush-to-zero modes, in place of the arena's.
  tbb::task_group_context context(tbb::task_group_context::isolated,
                                  tbb::task_group_context::fp_settings);
  const auto run = [&] {
    // Otherwise a waiting thread could steal a user's task and run it under this thread's tape.
    tbb::this_task_arena::isolate([&] { run_in_shares(count, grain, threads, body, context); });
  };
  if (auto& arena = choice->arena) {
    arena->execute(run);
  } else {
    run();
  }
}

}  // namespace spool
