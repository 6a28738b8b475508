#include "devices/cuda/stream.h"

#include <algorithm>
#include <cstring>

namespace spool::cuda {

Stream::Stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
  stream_.reset(stream);

  void* slots = nullptr;
  check(cudaHostAlloc(&slots, slot_count * slot_bytes, cudaHostAllocDefault), "cudaHostAlloc");
  slots_.reset(slots);

  for (auto& owned : slot_was_read_) {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
    owned.reset(event);
  }
}

void Stream::launch(const Launch& launch) {
  const cudaLaunchConfig_t config{dim3(launch.blocks), dim3(launch.threads), 0, get(), nullptr, 0};
  void* argument = const_cast<void*>(launch.body);
  check(cudaLaunchKernelExC(&config, launch.function, &argument), "a kernel launch");
}

void Stream::upload(void* destination, const void* host, int64_t bytes) {
  for (int64_t done = 0; done < bytes; done += slot_bytes) {
    const int64_t part = std::min(slot_bytes, bytes - done);
    std::byte* const slot = static_cast<std::byte*>(slots_.get()) + next_slot_ * slot_bytes;
    cudaEvent_t was_read = slot_was_read_[next_slot_].get();
    next_slot_ = (next_slot_ + 1) % slot_count;

    // An event that was never recorded counts as complete.
    check(cudaEventSynchronize(was_read), "cudaEventSynchronize");
    std::memcpy(slot, static_cast<const std::byte*>(host) + done, part);
    check(cudaMemcpyAsync(static_cast<std::byte*>(destination) + done, slot, part,
                          cudaMemcpyHostToDevice, get()),
          "a copy to the GPU");
    check(cudaEventRecord(was_read, get()), "cudaEventRecord");
  }
}

void Stream::download(void* host, const void* source, int64_t bytes) {
  check(cudaMemcpyAsync(host, source, bytes, cudaMemcpyDeviceToHost, get()), "a copy from the GPU");
  check(cudaStreamSynchronize(get()), "waiting for the GPU");
}

}  // namespace spool::cuda
