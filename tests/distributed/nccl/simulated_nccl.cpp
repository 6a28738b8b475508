// Stands in for NCCL on simulated GPUs, with the meaning that nccl.h gives each call.
#include <mpi.h>
#include <nccl.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "tests/devices/cuda/simulator/guarded_memory.h"
#include "tests/devices/cuda/simulator/simulator.h"
#include "tests/distributed/ranks/group.h"

namespace {

constexpr std::string_view job_id = "simulated";

MPI_Datatype as_mpi_type(ncclDataType_t type) {
  switch (type) {
    case ncclUint8: return MPI_UINT8_T;
    case ncclInt32: return MPI_INT32_T;
    case ncclInt64: return MPI_INT64_T;
    case ncclFloat32: return MPI_FLOAT;
    case ncclFloat64: return MPI_DOUBLE;
    default: return MPI_DATATYPE_NULL;
  }
}

int world_rank() {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank;
}

std::atomic<bool> network_is_down = false;
std::atomic<ncclResult_t> async_error = ncclSuccess;

int64_t waits_before_exit = -1;

/// Registered by a collective, and so run before whatever Spool registered when it connected.
void begin_exit() { waits_before_exit = spool::testing::simulation().waits; }

/// Stands in for the CUDA runtime's own exit handler, which abandons queued work.
void shut_down() {
  if (spool::testing::simulation().waits != waits_before_exit) return;
  std::fputs("the process ended without waiting for its collectives\n", stderr);
  std::abort();
}

// It ends the job, so failure_test.cpp runs it alone and watches from outside.
TEST_CASE("the last rank loses its network" * doctest::skip()) {
  using namespace spool::testing;
  const spool::Tensor x = group().sum(spool::ones({4}, {.device = simulated_gpu()}));
  network_is_down = is_last_rank();
  group().sum(x);
  FAIL("the sum ended");
}

}  // namespace

ncclResult_t ncclCommGetAsyncError(ncclComm_t /*comm*/, ncclResult_t* error) {
  *error = async_error;
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  job_id.copy(id->internal, job_id.size());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* /*comm*/, int ranks, ncclUniqueId id, int rank) {
  int world_ranks = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &world_ranks);
  const bool valid = id.internal == job_id && ranks == world_ranks && rank == world_rank();
  std::atexit(shut_down);
  return valid ? ncclSuccess : ncclInvalidArgument;
}

ncclResult_t ncclAllReduce(const void* sent, void* received, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t /*comm*/, cudaStream_t /*stream*/) {
  if (op != ncclSum) return ncclInvalidArgument;
  if (network_is_down) async_error = ncclRemoteError;
  // A simulated GPU works while the host waits, so this is a wait for a stream that never drains.
  while (network_is_down) pause();
  [[maybe_unused]] static const int registered = std::atexit(begin_exit);
  const spool::testing::DeviceAccess access;
  MPI_Allreduce(sent == received ? MPI_IN_PLACE : sent, received, static_cast<int>(count),
                as_mpi_type(type), MPI_SUM, MPI_COMM_WORLD);
  return ncclSuccess;
}

ncclResult_t ncclBroadcast(const void* sent, void* received, size_t count, ncclDataType_t type,
                           int root, ncclComm_t /*comm*/, cudaStream_t /*stream*/) {
  if (type != ncclUint8) return ncclInvalidArgument;
  const spool::testing::DeviceAccess access;
  if (world_rank() == root && count > 0) std::memmove(received, sent, count);
  MPI_Bcast(received, static_cast<int>(count), MPI_BYTE, root, MPI_COMM_WORLD);
  return ncclSuccess;
}
