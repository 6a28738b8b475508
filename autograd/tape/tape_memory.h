#pragma once

#include <memory_resource>

#include "core/memory/memory.h"

namespace spool::detail {

/// The caching allocator, for a tape's own arrays. malloc would hand a long tape's pages back to
/// the system after every step, and then fault them in again.
inline std::pmr::memory_resource* tape_memory() {
  class Cached final : public std::pmr::memory_resource {
    void* do_allocate(std::size_t bytes, std::size_t /*alignment*/) override {
      return host_memory().allocate(static_cast<int64_t>(bytes));
    }
    void do_deallocate(void* block, std::size_t bytes, std::size_t /*alignment*/) override {
      host_memory().release(block, static_cast<int64_t>(bytes));
    }
    bool do_is_equal(const memory_resource& other) const noexcept override {
      return this == &other;
    }
  };
  static Cached* const memory = new Cached;
  return memory;
}

}  // namespace spool::detail
