// Turns the CUDA runtime's statuses into errors, and its handles into owned objects.
#pragma once

#include <cuda_runtime_api.h>
#include <spool/error.h>

#include <memory>
#include <string>
#include <type_traits>

namespace spool::cuda {

/// The runtime would otherwise report a failure again after the next launch.
inline void forget_last_error() { static_cast<void>(cudaGetLastError()); }

/// Throws OutOfMemory if that is the cause, and otherwise Error.
[[noreturn]] inline void throw_failure(const char* call, const std::string& reason,
                                       bool out_of_memory) {
  forget_last_error();
  const std::string problem = std::string(call) + " failed: " + reason;
  if (out_of_memory) throw OutOfMemory("cuda", problem + "; empty_cache frees what Spool can");
  throw Error("cuda", problem);
}

/// The runtime reports these again at every later call.
inline bool is_kernel_fault(cudaError_t status) {
  return status == cudaErrorIllegalAddress || status == cudaErrorLaunchTimeout ||
         status == cudaErrorAssert ||
         (status >= cudaErrorHardwareStackError && status <= cudaErrorLaunchFailure);
}

inline void check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  std::string reason = cudaGetErrorString(status);
  if (status == cudaErrorNoKernelImageForDevice) {
    reason += "; build Spool with this GPU in CMAKE_CUDA_ARCHITECTURES";
  } else if (is_kernel_fault(status)) {
    reason += "; a kernel failed earlier, and the GPU is unusable until the program restarts";
  }
  throw_failure(call, reason, status == cudaErrorMemoryAllocation);
}

/// A handle is destroyed only while another error unwinds, so this status has nowhere to go.
template <auto destroy>
struct Destroyer {
  template <class Handle>
  void operator()(Handle handle) const {
    static_cast<void>(destroy(handle));
  }
};

template <class Handle, auto destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<destroy>>;

/// A block that lasts as long as its device, outside the caching allocator and its statistics.
inline Owned<void*, cudaFree> allocate_fixed(std::size_t bytes) {
  void* block = nullptr;
  check(cudaMalloc(&block, bytes), "cudaMalloc");
  return Owned<void*, cudaFree>(block);
}

}  // namespace spool::cuda
