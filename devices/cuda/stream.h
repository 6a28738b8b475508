#pragma once

#include <array>
#include <cstdint>

#include "devices/cuda/kernels/executor/launch.h"
#include "devices/cuda/status.h"

namespace spool::cuda {

/// The one stream of the current GPU, with copies to and from the host. Not thread-safe.
class Stream final : public Launcher {
 public:
  Stream();

  cudaStream_t get() const { return stream_.get(); }

  void launch(const Launch& launch) override;

  /// Copies through a ring of pinned slots, and so waits only if the GPU is a whole ring behind.
  void upload(void* destination, const void* host, int64_t bytes);
  /// Waits for all work so far.
  void download(void* host, const void* source, int64_t bytes);

 private:
  static constexpr int64_t slot_bytes = int64_t{1} << 20;
  static constexpr int slot_count = 128;

  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  Owned<void*, cudaFreeHost> slots_;
  std::array<Owned<cudaEvent_t, cudaEventDestroy>, slot_count> slot_was_read_;
  int next_slot_ = 0;
};

}  // namespace spool::cuda
