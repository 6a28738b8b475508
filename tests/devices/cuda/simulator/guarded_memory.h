// The simulated GPUs' memory. Host code that touches it faults, as it would on a real GPU.
#pragma once

#include <cstdint>
#include <mutex>

namespace spool::testing {

/// Aligned to 256 bytes, as cudaMalloc's blocks are. Null when there is no more.
void* allocate_guarded(int64_t bytes);
void release_guarded(void* block, int64_t bytes);
bool is_guarded(const void* address);

/// Opens all of that memory, for code that stands in for the GPU.
class DeviceAccess {
 public:
  DeviceAccess();
  DeviceAccess(const DeviceAccess&) = delete;
  DeviceAccess& operator=(const DeviceAccess&) = delete;
  ~DeviceAccess();

 private:
  std::unique_lock<std::mutex> lock_;
};

}  // namespace spool::testing
