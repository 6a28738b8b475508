#include <nccl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <thread>

#include "core/fail.h"
#include "core/tensor_access.h"
#include "devices/gpu.h"
#include "distributed/transport.h"

namespace spool::detail {
namespace {

void check_nccl(ncclResult_t result, const char* action) {
  if (result == ncclSuccess) return;
  fail("ProcessGroup",
       "NCCL could not {}: {}; each rank needs a GPU of its own, and NCCL_DEBUG=WARN shows more",
       action, ncclGetErrorString(result));
}

ncclDataType_t nccl_type(DType dtype) {
  switch (dtype) {
    case DType::f32: return ncclFloat32;
    case DType::f64: return ncclFloat64;
    case DType::i32: return ncclInt32;
    case DType::i64: return ncclInt64;
    default: fail("ProcessGroup", "NCCL cannot sum dtype {}", dtype);
  }
}

/// The launcher then ends the other ranks. Exit handlers would wait for the GPU or for those.
[[noreturn]] void exit_at_once(const std::string& message) {
  std::fprintf(stderr, "error: %s\n", message.c_str());
  std::fflush(nullptr);
  std::_Exit(1);
}

/// After a network fault a collective never ends, and nor does any call that waits for its stream.
/// NCCL tells only those who ask, so this has a thread of its own.
void watch_for_faults(const std::stop_token& stop, ncclComm_t ranks, int rank) {
  while (!stop.stop_requested()) {
    ncclResult_t state = ncclSuccess;
    if (const ncclResult_t asked = ncclCommGetAsyncError(ranks, &state); asked != ncclSuccess) {
      state = asked;
    }
    if (state != ncclSuccess && state != ncclInProgress) {
      exit_at_once(
          fmt::format("NCCL failed on rank {}, which ends the job: {}; NCCL_DEBUG=WARN shows more",
                      rank, ncclGetErrorString(state)));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

struct Connection {
  kernels::Gpu& gpu;
  ncclComm_t ranks;
  std::jthread watcher;
};

/// Other ranks may still wait for collectives that this one has only queued. The CUDA runtime shuts
/// down before MPI does, and after this, since exit handlers run newest first.
void finish_collectives(int status, void* argument) try {
  if (getpid() != this_job().process) return;
  Connection& connection = *static_cast<Connection*>(argument);
  if (status == 0) connection.gpu.synchronize();
  connection.watcher = {};
} catch (const Error& error) {
  exit_at_once(error.what());
}

/// The first call ties this rank to `gpu`, which must be current. The communicator lasts as long as
/// the process, since destroying it waits for ranks that may have failed.
ncclComm_t communicator(const Job& job, kernels::Gpu& gpu) {
  static const Connection* const connection = [&] {
    ncclUniqueId id{};
    if (job.rank == 0) check_nccl(ncclGetUniqueId(&id), "start");
    MPI_Bcast(&id, sizeof(id), MPI_BYTE, 0, job.world);
    ncclComm_t ranks = nullptr;
    check_nccl(ncclCommInitRank(&ranks, job.ranks, id, job.rank), "connect the ranks");
    auto* const made = new Connection{gpu, ranks, std::jthread(watch_for_faults, ranks, job.rank)};
    on_exit(finish_collectives, made);
    return made;
  }();
  if (&gpu != &connection->gpu) {
    fail("ProcessGroup", "rank {} works on {} but was given a tensor on {}; start a rank per GPU",
         job.rank, connection->gpu.device(), gpu.device());
  }
  return connection->ranks;
}

template <class Call>
void enqueue_nccl(const Job& job, const Tensor& x, const char* action, const Call& call) {
  auto& gpu = static_cast<kernels::Gpu&>(TensorAccess::memory(x));
  gpu.with_stream([&](void* stream) {
    check_nccl(call(communicator(job, gpu), static_cast<cudaStream_t>(stream)), action);
  });
}

}  // namespace

void nccl_sum(const Job& job, const Tensor& x, void* sum) {
  enqueue_nccl(job, x, "sum", [&](ncclComm_t ranks, cudaStream_t stream) {
    return ncclAllReduce(TensorAccess::data(x), sum, x.numel(), nccl_type(x.dtype()), ncclSum,
                         ranks, stream);
  });
}

void nccl_broadcast(const Job& job, const Tensor& x, void* received) {
  enqueue_nccl(job, x, "broadcast", [&](ncclComm_t ranks, cudaStream_t stream) {
    return ncclBroadcast(TensorAccess::data(x), received, byte_size(x.spec()), ncclUint8, 0, ranks,
                         stream);
  });
}

}  // namespace spool::detail
