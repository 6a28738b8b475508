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

Memory::Memory(Device device) : device_(device), idle_(size_class_count) {}

void* Memory::allocate(int64_t bytes) {
  const int size_class = size_class_of(bytes);
  const std::scoped_lock lock(mutex_);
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
        shrink_cache_to(0);
        block = system_allocate(capacity);
      }
    }
  }
  if (!block) {
    throw OutOfMemory(to_string(device_),
                      fmt::format("out of memory: {} bytes were asked for while Spool holds {}; "
                                  "use a smaller batch, or recompute activations",
                                  bytes, live_bytes_.load()));
  }
  mark_usable(block, bytes, class_bytes(size_class));
  count_live(bytes);
  return block;
}

void Memory::release(void* block, int64_t bytes) noexcept {
  const int size_class = size_class_of(bytes);
  const int64_t capacity = class_bytes(size_class);
  const std::scoped_lock lock(mutex_);
  count_live(-bytes);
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
  const int64_t live = live_bytes_.fetch_add(change, std::memory_order_relaxed) + change;
  raise_to(peak_bytes_, live);
  raise_to(recent_peak_bytes_, live);
}

MemoryStats Memory::stats() const {
  const std::scoped_lock lock(mutex_);
  return {live_bytes_, peak_bytes_, cached_bytes_, system_allocations_};
}

int64_t Memory::take_recent_peak() { return recent_peak_bytes_.exchange(live_bytes_); }

void Memory::empty_cache() {
  const std::scoped_lock lock(mutex_);
  shrink_cache_to(0);
}

void Memory::start_afresh() {
  const std::scoped_lock lock(mutex_);
  shrink_cache_to(0);
  system_allocations_ = 0;
  peak_bytes_ = recent_peak_bytes_ = live_bytes_.load();
}

void Memory::set_cache_limit(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  chosen_limit_ = bytes;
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
