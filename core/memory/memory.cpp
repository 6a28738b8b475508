#include "core/memory/memory.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

// Its macros do nothing unless AddressSanitizer is on.
#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#endif

namespace spool::detail {
namespace {

// Four classes to each doubling from 256 bytes up, so a block is at most a quarter too large.
constexpr int size_class_count = 4 * 55;

int64_t class_bytes(int size_class) { return int64_t{4 + size_class % 4} << (size_class / 4 + 6); }

int size_class_of(int64_t bytes) {
  if (bytes <= class_bytes(0)) return 0;
  const auto last = static_cast<uint64_t>(bytes - 1);
  const int shift = static_cast<int>(std::bit_width(last)) - 3;
  return 4 * (shift - 6) + static_cast<int>(last >> shift) - 3;
}

/// Threads beyond this many share shelves, which is safe.
constexpr int shelf_count = 128;
constexpr int64_t shelved_bytes(size_t row) { return int64_t{256} << row; }
size_t shelf_row(int64_t bytes) { return std::bit_width(static_cast<uint64_t>(bytes - 1) >> 8); }

// Lets AddressSanitizer see overruns and stale pointers, which caching would hide.
void mark_usable([[maybe_unused]] void* block, [[maybe_unused]] int64_t usable,
                 [[maybe_unused]] int64_t capacity) {
#ifdef ASAN_POISON_MEMORY_REGION
  ASAN_POISON_MEMORY_REGION(block, capacity);
  ASAN_UNPOISON_MEMORY_REGION(block, usable);
#endif
}

void raise_to(std::atomic<int64_t>& peak, int64_t value) {
  int64_t seen = peak.load(std::memory_order_relaxed);
  while (seen < value && !peak.compare_exchange_weak(seen, value, std::memory_order_relaxed)) {
  }
}

}  // namespace

Memory::Memory(Device device)
    : device_(device), shelves_(device.is_cpu() ? shelf_count : 0), idle_(size_class_count) {}

void* Memory::allocate(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  void* block = obtain(bytes, bytes);
  count_live(bytes);
  return block;
}

void Memory::release(void* block, int64_t bytes) noexcept {
  const std::scoped_lock lock(mutex_);
  count_live(-bytes);
  retire(block, bytes);
}

Memory::Shelf* Memory::shelf_for(int64_t bytes) noexcept {
  static std::atomic<unsigned> threads_seen = 0;
  thread_local const unsigned own = threads_seen++ % shelf_count;
  // Nothing counts what waits on a shelf, so a limit that the user has set rules them out.
  if (shelves_.empty() || chosen_limit_ >= 0) return nullptr;
  return shelf_row(bytes) < shelves_[own].blocks.size() ? &shelves_[own] : nullptr;
}

void* Memory::borrow(Shelf* shelf, int64_t bytes) {
  if (!shelf) return allocate(bytes);
  const size_t row = shelf_row(bytes);
  void* block = nullptr;
  for (std::atomic<void*>& place : shelf->blocks[row]) {
    if (!block && place) block = place.exchange(nullptr);
  }
  if (!block) {
    const std::scoped_lock lock(mutex_);
    block = obtain(shelved_bytes(row), bytes);
  }
  mark_usable(block, bytes, shelved_bytes(row));
  raise_peaks(live_bytes_ + (shelf->lent_bytes += bytes));
  return block;
}

void Memory::give_back(Shelf* shelf, void* block, int64_t bytes) noexcept {
  if (!shelf) return release(block, bytes);
  const size_t row = shelf_row(bytes);
  shelf->lent_bytes -= bytes;
  mark_usable(block, 0, shelved_bytes(row));
  for (std::atomic<void*>& place : shelf->blocks[row]) {
    void* empty = nullptr;
    if (chosen_limit_ < 0 && !place && place.compare_exchange_strong(empty, block)) return;
  }
  const std::scoped_lock lock(mutex_);
  retire(block, shelved_bytes(row));
}

void Memory::clear_shelves() noexcept {
  for (Shelf& shelf : shelves_) {
    for (size_t row = 0; row < shelf.blocks.size(); ++row) {
      for (std::atomic<void*>& place : shelf.blocks[row]) {
        if (void* block = place ? place.exchange(nullptr) : nullptr)
          retire(block, shelved_bytes(row));
      }
    }
  }
}

void* Memory::obtain(int64_t bytes, int64_t asked_bytes) {
  const int size_class = size_class_of(bytes);
  void* block = nullptr;
  if (bytes >= 0 && size_class < size_class_count) {
    const int64_t capacity = class_bytes(size_class);
    if (auto& idle = idle_[size_class]; !idle.empty()) {
      block = idle.back().address;
      idle.pop_back();
      cached_bytes_ -= capacity;
    } else {
      ++system_allocations_;
      block = system_allocate(capacity);
      if (!block) {
        clear_shelves();
        shrink_cache_to(0);
        block = system_allocate(capacity);
      }
    }
  }
  if (!block) {
    throw OutOfMemory(to_string(device_),
                      fmt::format("out of memory: {} bytes were asked for while Spool holds {}; "
                                  "use a smaller batch, or recompute activations",
                                  asked_bytes, live_bytes_.load()));
  }
  mark_usable(block, bytes, class_bytes(size_class));
  return block;
}

void Memory::retire(void* block, int64_t bytes) noexcept {
  const int size_class = size_class_of(bytes);
  const int64_t capacity = class_bytes(size_class);
  try {
    idle_[size_class].push_back({block, ++clock_});
  } catch (const std::bad_alloc&) {
    system_release(block, capacity);
    return;
  }
  mark_usable(block, 0, capacity);
  cached_bytes_ += capacity;
  shrink_cache_to(cache_limit());
}

void Memory::count_live(int64_t change) noexcept {
  raise_peaks(live_bytes_.fetch_add(change, std::memory_order_relaxed) + change);
}

void Memory::raise_peaks(int64_t live) noexcept {
  raise_to(peak_bytes_, live);
  raise_to(recent_peak_bytes_, live);
}

MemoryStats Memory::stats() const {
  const std::scoped_lock lock(mutex_);
  MemoryStats stats = {live_bytes_, peak_bytes_, cached_bytes_, system_allocations_};
  for (const Shelf& shelf : shelves_) {
    stats.live_bytes += shelf.lent_bytes;
    for (size_t row = 0; row < shelf.blocks.size(); ++row) {
      for (const auto& place : shelf.blocks[row])
        stats.cached_bytes += place ? shelved_bytes(row) : 0;
    }
  }
  stats.peak_bytes = std::max(stats.peak_bytes, stats.live_bytes);
  return stats;
}

int64_t Memory::take_recent_peak() { return recent_peak_bytes_.exchange(live_bytes_); }

void Memory::empty_cache() {
  const std::scoped_lock lock(mutex_);
  clear_shelves();
  shrink_cache_to(0);
}

void Memory::start_afresh() {
  const std::scoped_lock lock(mutex_);
  clear_shelves();
  shrink_cache_to(0);
  system_allocations_ = 0;
  peak_bytes_ = recent_peak_bytes_ = live_bytes_.load();
}

void Memory::set_cache_limit(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  chosen_limit_ = bytes;
  clear_shelves();
  shrink_cache_to(cache_limit());
}

int64_t Memory::cache_limit() const {
  if (chosen_limit_ >= 0) return chosen_limit_;
  // To give a block back, the host must wait for all of a GPU's queued work.
  if (!device_.is_cpu()) return INT64_MAX;
  return std::max(2 * peak_bytes_.load(), int64_t{64} << 20);
}

void Memory::shrink_cache_to(int64_t bytes) noexcept {
  while (cached_bytes_ > bytes) {
    const auto oldest = std::ranges::min_element(idle_, {}, [](const auto& idle) {
      return idle.empty() ? UINT64_MAX : idle.front().released_at;
    });
    const int64_t capacity = class_bytes(static_cast<int>(oldest - idle_.begin()));
    mark_usable(oldest->front().address, capacity, capacity);
    system_release(oldest->front().address, capacity);
    oldest->pop_front();
    cached_bytes_ -= capacity;
  }
}

}  // namespace spool::detail
