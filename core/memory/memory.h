// A device's memory: a caching allocator over the system's, and copies to and from the host.
#pragma once

#include <spool/device.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <deque>
#include <vector>

#include "core/fork_safe_mutex.h"

namespace spool::detail {

/// Freed blocks wait in size classes, newest first, so a repeated step asks the system for nothing.
/// Past the cache's limit, the blocks that have waited longest go back first.
class SPOOL_API Memory {
 public:
  explicit Memory(Device device);
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  virtual ~Memory() = default;

  Device device() const { return device_; }

  /// Aligned to 64 bytes or more. Throws OutOfMemory.
  void* allocate(int64_t bytes);
  void release(void* block, int64_t bytes) noexcept;
  /// Where one thread leaves small scratch blocks for its next kernel, with no lock and on cache
  /// lines of its own. They count as cached, and any thread may take them away.
  struct alignas(64) Shelf {
    std::atomic<int64_t> lent_bytes;
    /// For each power of two from 256 bytes to 2 MiB.
    std::array<std::array<std::atomic<void*>, 4>, 14> blocks;
  };
  /// The calling thread's, or null if a block of this size does not go on one.
  Shelf* shelf_for(int64_t bytes) noexcept;
  /// `allocate` and `release` by way of a shelf, if it is not null.
  void* borrow(Shelf* shelf, int64_t bytes);
  void give_back(Shelf* shelf, void* block, int64_t bytes) noexcept;

  /// Counts bytes that live outside any block: those of the tiniest tensors.
  void count_live(int64_t change) noexcept;

  MemoryStats stats() const;
  /// Returns the highest live byte count since the last call.
  int64_t take_recent_peak();
  void empty_cache();
  /// Empties the cache, and forgets the peak and the allocations so far.
  void start_afresh();
  /// A negative limit restores the default. On the CPU that is twice the peak of live bytes, and at
  /// least 64 MiB; a GPU has none.
  void set_cache_limit(int64_t bytes);

  /// Ordered with the device's kernels. `host` may be reused as soon as this returns.
  virtual void upload(void* destination, const void* host, int64_t bytes) = 0;
  /// Waits for the device's kernels, and throws any fault that they found.
  virtual void download(void* host, const void* source, int64_t bytes) = 0;

 protected:
  /// Null when the system has no more. Any other failure throws.
  virtual void* system_allocate(int64_t bytes) = 0;
  virtual void system_release(void* block, int64_t bytes) noexcept = 0;

 private:
  struct IdleBlock {
    void* address;
    uint64_t released_at;
  };

  void raise_peaks(int64_t live) noexcept;
  // The caller of these holds the mutex.
  void* obtain(int64_t bytes, int64_t asked_bytes);
  void retire(void* block, int64_t bytes) noexcept;
  void clear_shelves() noexcept;
  void shrink_cache_to(int64_t bytes) noexcept;
  int64_t cache_limit() const;

  Device device_;
  std::vector<Shelf> shelves_;
  std::atomic<int64_t> chosen_limit_ = -1;
  mutable ForkSafeMutex mutex_;
  std::vector<std::deque<IdleBlock>> idle_;
  uint64_t clock_ = 0;
  int64_t cached_bytes_ = 0;
  int64_t system_allocations_ = 0;
  std::atomic<int64_t> live_bytes_ = 0;
  std::atomic<int64_t> peak_bytes_ = 0;
  std::atomic<int64_t> recent_peak_bytes_ = 0;
};

/// The CPU's memory. It is never destroyed, so static tensors may outlive anything.
SPOOL_API Memory& host_memory();

/// A kernel's temporary array, not initialised. On a GPU it may go as soon as its last user has
/// been launched, because a device has one stream.
template <class T>
class Scratch {
 public:
  explicit Scratch(int64_t count, Memory& memory = host_memory())
      : memory_(memory),
        bytes_(count * static_cast<int64_t>(sizeof(T))),
        shelf_(memory.shelf_for(bytes_)),
        data_(static_cast<T*>(memory.borrow(shelf_, bytes_))) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { memory_.give_back(shelf_, data_, bytes_); }

  T* data() const { return data_; }

 private:
  Memory& memory_;
  int64_t bytes_;
  Memory::Shelf* shelf_;
  T* data_;
};

}  // namespace spool::detail
