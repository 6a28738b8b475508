#include "tests/devices/cuda/simulator/guarded_memory.h"

#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>
#include <map>

namespace spool::testing {
namespace {

constexpr int64_t arena_bytes = int64_t{80} << 30;
constexpr int64_t huge_page_bytes = int64_t{2} << 20;
constexpr int64_t block_alignment = 256;

int64_t round_up(int64_t value, int64_t unit) { return (value + unit - 1) / unit * unit; }

void require_success(bool succeeded, const char* call) {
  if (succeeded) return;
  std::perror(call);
  std::abort();
}

/// One range of huge pages, so that opening or closing it is a single quick call.
struct Arena {
  std::mutex mutex;
  std::byte* base = nullptr;
  int64_t used = 0;
  std::multimap<int64_t, void*> released;

  Arena() {
    void* const range = mmap(nullptr, arena_bytes + huge_page_bytes, PROT_NONE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require_success(range != MAP_FAILED, "mmap");
    const auto address = reinterpret_cast<intptr_t>(range);
    base = static_cast<std::byte*>(range) + (round_up(address, huge_page_bytes) - address);
    madvise(base, arena_bytes, MADV_HUGEPAGE);
  }

  void protect(int access) const {
    require_success(mprotect(base, round_up(used, huge_page_bytes), access) == 0, "mprotect");
  }
};

Arena& arena() {
  static Arena& only = *new Arena;
  return only;
}

}  // namespace

void* allocate_guarded(int64_t bytes) {
  Arena& memory = arena();
  const std::scoped_lock lock(memory.mutex);
  if (const auto node = memory.released.extract(bytes)) return node.mapped();
  if (bytes > arena_bytes - memory.used) return nullptr;
  void* const block = memory.base + memory.used;
  memory.used += round_up(bytes, block_alignment);
  return block;
}

void release_guarded(void* block, int64_t bytes) {
  const std::scoped_lock lock(arena().mutex);
  arena().released.emplace(bytes, block);
}

bool is_guarded(const void* address) {
  const auto offset =
      reinterpret_cast<intptr_t>(address) - reinterpret_cast<intptr_t>(arena().base);
  return offset >= 0 && offset < arena_bytes;
}

DeviceAccess::DeviceAccess() : lock_(arena().mutex) { arena().protect(PROT_READ | PROT_WRITE); }

DeviceAccess::~DeviceAccess() { arena().protect(PROT_NONE); }

}  // namespace spool::testing
