#pragma once

#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

#include "core/function_ref.h"
#include "nn/loader/reading.h"

namespace spool::detail {

/// Threads that read a loader's next batches. They are not oneTBB's, since a reader may wait for a
/// disk or a network, and a step needs every one of those.
class ReadAhead : public std::enable_shared_from_this<ReadAhead> {
 public:
  using Prepare = FunctionRef<std::shared_ptr<Reading>(int64_t position)>;

  static std::shared_ptr<ReadAhead> make();
  ~ReadAhead();

  /// The batch at `position`. Those after it, up to `last`, are read meanwhile and afterwards.
  Batch take(int64_t position, int64_t last, Prepare prepare);
  /// Forgets the batches that nobody waits for, and returns once none of their samples is being
  /// read.
  void stop() noexcept;

  /// A child process has none of the threads and may find the mutex held, so it needs a new one.
  bool is_forked() const { return ::getpid() != process_; }

 private:
  struct Job {
    Job(int64_t at, std::shared_ptr<Reading> batch) : position(at), reading(std::move(batch)) {}

    int64_t position;
    std::shared_ptr<Reading> reading;
    int64_t parts = reading->parts();
    std::atomic<int64_t> next_part = 0;
    int readers = 0;
    bool is_awaited = false;
    bool is_complete = false;
  };

  ReadAhead() = default;

  /// Null if that batch was not asked for in time.
  std::shared_ptr<Reading> await(int64_t position, int64_t last, Prepare prepare);
  /// The caller holds the mutex.
  void queue(int64_t first, int64_t last, Prepare prepare);
  void work();

  pid_t process_ = ::getpid();
  /// A step could change such state while the next batch is read, so nothing is then read ahead.
  std::atomic<bool> reader_uses_state_ = false;
  std::mutex mutex_;
  std::condition_variable work_arrived_;
  std::condition_variable work_done_;
  std::list<std::shared_ptr<Job>> jobs_;
  std::vector<std::thread> threads_;
  std::chrono::steady_clock::time_point last_taken_;
  int64_t quick_rounds_ = 0;
  bool is_closing_ = false;
};

}  // namespace spool::detail
