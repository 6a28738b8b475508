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

void run(const Executor& executor, const kernels::Fill& kernel);
void run(const Executor& executor, const kernels::Cast& kernel);
void run(const Executor& executor, const kernels::Unary& kernel);
void run(const Executor& executor, const kernels::Binary& kernel);
void run(const Executor& executor, const kernels::Select& kernel);
void run(const Executor& executor, const kernels::Copy& kernel);
void run(const Executor& executor, const kernels::Reduce& kernel);
void run(const Executor& executor, const kernels::Scan& kernel);
void run(const Executor& executor, const kernels::CheckIndices& kernel);
void run(const Executor& executor, const kernels::Gather& kernel);
void run(const Executor& executor, const kernels::ScatterAdd& kernel);
void run(const Executor& executor, const kernels::Iota& kernel);
void run(const Executor& executor, const kernels::Softmax& kernel);
void run(const Executor& executor, const kernels::SoftmaxGrad& kernel);
void run(const Executor& executor, const kernels::CrossEntropy& kernel);
void run(const Executor& executor, const kernels::Moments& kernel);
void run(const Executor& executor, const kernels::Normalize& kernel);
void run(const Executor& executor, const kernels::NormalizeGrad& kernel);
void run(const Executor& executor, const kernels::RunningMoments& kernel);
void run(const Executor& executor, const kernels::Matmul& kernel);
void run(const Executor& executor, const kernels::Conv& kernel);
void run(const Executor& executor, const kernels::MaxPool& kernel);
void run(const Executor& executor, const kernels::WinnerRoute& kernel);
void run(const Executor& executor, const kernels::WinnerIndex& kernel);
void run(const Executor& executor, const kernels::AvgPool& kernel);
void run(const Executor& executor, const kernels::Resample& kernel);
void run(const Executor& executor, const kernels::Random& kernel);
void run(const Executor& executor, const kernels::Update& kernel);

/// For a product that did not skip its masked terms or its padding: computes again each result that
/// is not finite. `addend` is what an accumulating kernel's result held at first, and otherwise
/// null.
void repair(const Executor& executor, const kernels::Matmul& kernel);
void repair(const Executor& executor, const kernels::Conv& kernel, const void* addend);

}  // namespace spool::portable
