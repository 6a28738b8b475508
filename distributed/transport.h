// Moves tensors between ranks that have agreed on them: by NCCL on GPUs if Spool was built with it,
// and otherwise by MPI, through the host.
#pragma once

#include <spool/tensor.h>

#include "distributed/job.h"

namespace spool::detail {

/// Writes the sum of every rank's `x` to `sum`, which is on its device and may be its own memory.
void sum_into(const Job& job, const Tensor& x, void* sum);

/// Rank 0's `x`, on the device of this rank's.
Tensor from_first_rank(const Job& job, const Tensor& x);

/// The same two on a GPU, queued on its stream. Only a build with NCCL defines them.
void nccl_sum(const Job& job, const Tensor& x, void* sum);
void nccl_broadcast(const Job& job, const Tensor& x, void* received);

}  // namespace spool::detail
