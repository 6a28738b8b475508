#include "distributed/transport.h"

#include <algorithm>

#include "core/fail.h"
#include "core/tensor_access.h"

namespace spool::detail {
namespace {

constexpr bool built_with_nccl = SPOOL_WITH_NCCL;

/// MPI counts in an int.
constexpr int64_t longest_message = int64_t{1} << 30;

MPI_Datatype mpi_type(DType dtype) {
  switch (dtype) {
    case DType::f32: return MPI_FLOAT;
    case DType::f64: return MPI_DOUBLE;
    case DType::i32: return MPI_INT32_T;
    case DType::i64: return MPI_INT64_T;
    default: fail("ProcessGroup", "MPI cannot sum dtype {}", dtype);
  }
}

void mpi_sum(const Job& job, const Tensor& x, void* sum) {
  for (int64_t done = 0; done < x.numel(); done += longest_message) {
    const int64_t offset = done * size_of(x.dtype());
    const void* const from = static_cast<const char*>(TensorAccess::data(x)) + offset;
    void* const to = static_cast<char*>(sum) + offset;
    MPI_Allreduce(from == to ? MPI_IN_PLACE : from, to,
                  static_cast<int>(std::min(longest_message, x.numel() - done)),
                  mpi_type(x.dtype()), MPI_SUM, job.world);
  }
}

/// Rank 0 only reads its `host` tensor.
void mpi_broadcast(const Job& job, const Tensor& host) {
  const int64_t bytes = byte_size(host.spec());
  for (int64_t done = 0; done < bytes; done += longest_message) {
    MPI_Bcast(static_cast<char*>(TensorAccess::writable(host)) + done,
              static_cast<int>(std::min(longest_message, bytes - done)), MPI_BYTE, 0, job.world);
  }
}

}  // namespace

void sum_into(const Job& job, const Tensor& x, void* sum) {
  if (x.device().is_cpu()) {
    mpi_sum(job, x, sum);
  } else if constexpr (built_with_nccl) {
    nccl_sum(job, x, sum);
  } else {
    const Tensor host = TensorAccess::transfer(x);
    mpi_sum(job, host, TensorAccess::writable(host));
    TensorAccess::memory(x).upload(sum, TensorAccess::data(host), byte_size(x.spec()));
  }
}

Tensor from_first_rank(const Job& job, const Tensor& x) {
  Memory& memory = TensorAccess::memory(x);
  if constexpr (built_with_nccl) {
    if (!x.device().is_cpu()) {
      Tensor received = TensorAccess::allocate(x.shape(), x.dtype(), memory);
      nccl_broadcast(job, x, TensorAccess::writable(received));
      return received;
    }
  }
  const Tensor host =
      job.rank == 0 ? TensorAccess::transfer(x) : TensorAccess::allocate(x.shape(), x.dtype());
  mpi_broadcast(job, host);
  return TensorAccess::transfer(host, memory);
}

}  // namespace spool::detail
