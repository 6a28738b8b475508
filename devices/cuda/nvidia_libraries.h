#pragma once

#include "core/memory/memory.h"
#include "devices/cuda/kernels/product/libraries.h"
#include "devices/cuda/status.h"

namespace spool::cuda {

/// cuBLAS and cuDNN on `stream` of the current GPU, with workspace from `memory`. Not thread-safe.
std::unique_ptr<Libraries> start_nvidia_libraries(cudaStream_t stream, detail::Memory& memory);

/// As "9.19.0".
std::string cudnn_version();

}  // namespace spool::cuda
