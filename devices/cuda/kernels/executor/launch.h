// What a GPU is asked to run. A block body has a type `Shared`, the most `threads` that it takes,
// the `resident_blocks` for which a multiprocessor must have registers, and `SPOOL_HD void
// operator()(Block, Shared&) const`.
#pragma once

#include <cstddef>
#include <cstring>

#include "devices/cuda/kernels/executor/block.h"

namespace spool::cuda {

struct Launch {
  /// A __global__ function, or a HostKernel where the C++ compiler built the bodies.
  const void* function;
  int blocks;
  int threads;
  /// The function's one argument.
  const void* body;
};

class Launcher {
 public:
  virtual ~Launcher() = default;
  virtual void launch(const Launch& launch) = 0;
};

struct HostKernel {
  void (*run_block)(const void* body, Block block);
  std::size_t body_bytes;
  int max_threads;
};

#ifdef __CUDACC__

/// __grid_constant__ lets threads index the body's arrays where they lie, with no private copy.
template <class Body>
__global__ void __launch_bounds__(Body::threads, Body::resident_blocks)
    block_kernel(const __grid_constant__ Body body) {
  __shared__ typename Body::Shared shared;
  body(Block{static_cast<int>(blockIdx.x), static_cast<int>(blockDim.x)}, shared);
}

template <class Body>
const void* function_of() {
  return reinterpret_cast<const void*>(&block_kernel<Body>);
}

#else

template <class Body>
const void* function_of() {
  constexpr auto run_block = [](const void* body, Block block) {
    // NaNs, so that a read of what nobody wrote shows.
    typename Body::Shared shared;
    std::memset(static_cast<void*>(&shared), 0xFF, sizeof(shared));
    (*static_cast<const Body*>(body))(block, shared);
  };
  static constexpr HostKernel kernel{run_block, sizeof(Body), Body::threads};
  return &kernel;
}

#endif

}  // namespace spool::cuda
