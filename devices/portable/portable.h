// The portable kernels. Each source file here is compiled twice: for the CPU, and with
// SPOOL_GPU_KERNELS for a GPU, by nvcc or into the tests' simulator. So a body is a struct with
// `SPOOL_HD void operator()(int64_t) const` that holds its descriptor by value and writes only what
// its index owns, and the code around it never reads device memory.
#pragma once

#include "devices/backend.h"

#ifdef SPOOL_GPU_KERNELS
#include "devices/cuda/kernels/executor/executor.h"
#else
#include "devices/portable/host_executor.h"
#endif

namespace spool::portable {

#ifdef SPOOL_GPU_KERNELS
using Executor = cuda::GpuExecutor;
#else
using Executor = HostExecutor;
#endif

#define SPOOL_ROW(Descriptor) void run(const Executor& executor, const kernels::Descriptor& kernel);
SPOOL_KERNEL_TYPES(SPOOL_ROW)
#undef SPOOL_ROW

/// For a product that did not skip its masked terms or its padding: computes again each result that
/// is not finite. `addend` is what an accumulating kernel's result held at first, and otherwise
/// null.
void repair(const Executor& executor, const kernels::Matmul& kernel);
void repair(const Executor& executor, const kernels::Conv& kernel, const void* addend);

}  // namespace spool::portable
