// What libspool and the CUDA module know of each other. Nothing here needs the CUDA toolkit.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "core/fork_safe_mutex.h"
#include "core/function_ref.h"
#include "devices/backend.h"
#include "devices/kernels/elementwise.h"
#include "devices/kernels/index.h"

namespace spool::kernels {

/// A device with one queue of work, and memory that the host cannot touch. Threads take turns to
/// add to the queue, and only a download waits for it.
///
/// The download that finds an IndexFault throws it. Any other thread that has queued work since the
/// download before may hold wrong results too, and gets the fault before it can read or apply them.
class Gpu : public Backend, public detail::Memory {
 public:
  explicit Gpu(int index) : Memory(Device::cuda(index)) {}

  detail::Memory& memory() final { return *this; }

  Path run(Kernel kernel) final {
    const auto turn = take_turn();
    if (std::holds_alternative<const Update*>(kernel) ||
        std::holds_alternative<const RunningMoments*>(kernel)) {
      throw_untold_fault();
    }
    threads_in_queue_.insert(thread_number());
    return enqueue(kernel);
  }

  Path run_together(const std::vector<Copy>& copies) final {
    const auto turn = take_turn();
    threads_in_queue_.insert(thread_number());
    return enqueue_copies(copies);
  }

  void upload(void* destination, const void* host, int64_t bytes) final {
    const auto turn = take_turn();
    if (bytes > 0) enqueue_upload(destination, host, bytes);
  }

  void download(void* host, const void* source, int64_t bytes) final {
    const auto turn = take_turn();
    throw_untold_fault();
    IndexFault found;
    read_back(&found, fault_record(), sizeof(found));
    const std::set<uint64_t> threads = std::exchange(threads_in_queue_, {});
    if (found.op) {
      for (const uint64_t thread : threads) {
        if (thread != thread_number()) untold_faults_.try_emplace(thread, found);
      }
      const Fill zeros{DType::u8, sizeof(IndexFault), 0, fault_record()};
      enqueue(&zeros);
      throw_index_fault(found);
    }
    if (bytes > 0) read_back(host, source, bytes);
  }

  void synchronize() final { download(nullptr, nullptr, 0); }

  /// Lets another library, such as NCCL, add to the queue. `action` gets the cudaStream_t, with
  /// this GPU current and other threads held off.
  void with_stream(detail::FunctionRef<void(void* stream)> action) {
    const auto turn = take_turn();
    action(stream());
  }

 private:
  /// Unlike a std::thread::id, it is never used again.
  static uint64_t thread_number() {
    static std::atomic<uint64_t> threads = 0;
    thread_local const uint64_t number = ++threads;
    return number;
  }

  void throw_untold_fault() {
    if (const auto untold = untold_faults_.extract(thread_number()))
      throw_index_fault(untold.mapped());
  }

  std::unique_lock<detail::ForkSafeMutex> take_turn() {
    make_current();
    return std::unique_lock(turn_);
  }

  virtual void make_current() = 0;
  virtual Path enqueue(Kernel kernel) = 0;
  virtual Path enqueue_copies(const std::vector<Copy>& /*copies*/) { return declined; }
  virtual void enqueue_upload(void* destination, const void* host, int64_t bytes) = 0;
  /// Copies once the queue has drained.
  virtual void read_back(void* host, const void* source, int64_t bytes) = 0;
  /// In the device's memory.
  virtual IndexFault* fault_record() = 0;
  virtual void* stream() = 0;

  detail::ForkSafeMutex turn_;
  std::set<uint64_t> threads_in_queue_;
  std::map<uint64_t, IndexFault> untold_faults_;
};

/// The module exports one of these as `spool_cuda_module`. Both functions throw to say what is
/// missing.
struct GpuModule {
  int (*count)();
  /// The result is never destroyed, so static tensors may outlive anything.
  Gpu* (*start)(int index);
};

}  // namespace spool::kernels
