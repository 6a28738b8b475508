// Takes the place of the CUDA runtime, cuBLAS and cuDNN's handles, with two GPUs. Queued work runs
// only when the host waits for it, so a missing wait gives wrong values. A call that breaks one of
// the libraries' rules fails the test. Not thread-safe.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <string_view>

#include "core/function_ref.h"

namespace spool::testing::stand_in {

/// What a test may choose.
struct Machine {
  int driver_version = CUDART_VERSION;
  int64_t free_bytes = int64_t{80} << 30;
  /// Sees each call, which fails with the answer unless that is cudaSuccess.
  std::function<cudaError_t(std::string_view call)> answer = [](auto) { return cudaSuccess; };
  /// Once a kernel has ended in a failure, that is the `fault`, and every call reports it.
  cudaError_t kernel_status = cudaSuccess;
  cudaError_t fault = cudaSuccess;
};

inline Machine machine;

/// Blocks, streams, events, handles and descriptors.
int64_t live_objects();

// The rest is for the stand-in's own files.

using Action = detail::FunctionRef<void()>;

/// Runs the body of a call, unless the call is to fail.
cudaError_t call(const char* name, Action body);
/// A wait or a release takes effect even if it then reports a failure.
cudaError_t call_regardless(const char* name, Action body);

/// Ends the body of a call that breaks `rule`.
void require(bool holds, const char* rule);
/// These require that an object is live, and belongs to the current GPU.
void require_current(const void* handle);
void require_in_block(const void* address, int64_t bytes);

void add_object(const void* object);
void remove_object(const void* object);

template <class Object>
cudaError_t create(const char* name, Object** handle) {
  return call(name, [&] { add_object(*handle = new Object); });
}

template <class Object>
cudaError_t destroy(const char* name, Object* handle) {
  return call_regardless(name, [&] {
    remove_object(handle);
    delete handle;
  });
}

/// `work` may touch the GPU's memory.
void enqueue(cudaStream_t stream, std::function<void()> work);

}  // namespace spool::testing::stand_in
