#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "core/memory/memory.h"

namespace spool::detail {
namespace {

class HostMemory final : public Memory {
 public:
  HostMemory() : Memory(Device::cpu()) {}

  void upload(void* destination, const void* host, int64_t bytes) override {
    if (bytes > 0) std::memcpy(destination, host, bytes);
  }
  void download(void* host, const void* source, int64_t bytes) override {
    upload(host, source, bytes);
  }

 private:
  static constexpr int64_t huge_page = int64_t{2} << 20;

  void* system_allocate(int64_t bytes) noexcept override {
    void* block = nullptr;
    if (posix_memalign(&block, bytes >= huge_page ? huge_page : 64, bytes) != 0) return nullptr;
#ifdef MADV_HUGEPAGE
    // Streaming kernels otherwise spend much of their time on TLB misses.
    if (bytes >= huge_page) madvise(block, bytes, MADV_HUGEPAGE);
#endif
    return block;
  }
  void system_release(void* block, int64_t /*bytes*/) noexcept override { std::free(block); }
};

}  // namespace

Memory& host_memory() {
  static Memory& memory = *new HostMemory;
  return memory;
}

}  // namespace spool::detail
