#include "distributed/job.h"

#include <sched.h>
#include <spool/runtime.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <thread>

#include "core/fail.h"
#include "distributed/agreement.h"

namespace spool::detail {
namespace {

/// How many ranks a launcher says that it started, 1 if it does not say, or 0 without a launcher.
long launched_ranks() {
  const auto number = [](const char* variable) {
    const char* const text = std::getenv(variable);
    return text ? std::strtol(text, nullptr, 10) : 0;
  };
  if (const long ranks = number("OMPI_COMM_WORLD_SIZE")) return ranks;
  if (const long ranks = number("PMI_SIZE")) return ranks;
  if (const long ranks = number("SLURM_STEP_NUM_TASKS"); ranks > 1) return ranks;
  return std::getenv("PMIX_RANK") ? 1 : 0;
}

/// MPI must be ended by the thread that started it. Any of the program's threads may join the job
/// and any may exit, so a thread that does nothing else does both.
class MpiLifetime {
 public:
  MpiLifetime() { started_.get_future().wait(); }

  void finalize() {
    ending_.set_value();
    thread_.join();
  }

 private:
  std::promise<void> started_;
  std::promise<void> ending_;
  std::thread thread_{[this] {
    int granted = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &granted);
    started_.set_value();
    ending_.get_future().wait();
    MPI_Finalize();
  }};
};

void require_calls_from_any_thread() {
  int granted = MPI_THREAD_SINGLE;
  MPI_Query_thread(&granted);
  if (granted >= MPI_THREAD_SERIALIZED) return;
  fail("ProcessGroup",
       "MPI runs with {}, but Spool needs MPI_THREAD_SERIALIZED; ask MPI_Init_thread for that, "
       "from an MPI built with threads",
       granted == MPI_THREAD_SINGLE ? "MPI_THREAD_SINGLE" : "MPI_THREAD_FUNNELED");
}

/// Runs at exit, and not in a destructor, so that an exception's message is printed first.
/// MPI_Finalize alone would wait for ever for ranks that are themselves waiting for this one.
void leave_job(int status, void* mpi) {
  const Job& job = this_job();
  int finalized = 0;
  MPI_Finalized(&finalized);
  if (finalized || getpid() != job.process) return;
  std::fflush(nullptr);
  if (status == 0) {
    try {
      agree(job, "exit");
      static_cast<MpiLifetime*>(mpi)->finalize();
      return;
    } catch (const Error& error) {
      std::fprintf(stderr, "error: %s\n", error.what());
      status = 1;
    }
  }
  std::fprintf(stderr, "rank %d exited with status %d, which ends the job\n", job.rank, status);
  MPI_Abort(job.world, status);
}

/// A launcher may bind ranks to cores of their own, to a shared socket, or not at all.
void share_cores(MPI_Comm host) {
  cpu_set_t mine;
  if (sched_getaffinity(0, sizeof(mine), &mine) != 0) CPU_ZERO(&mine);
  const std::vector<cpu_set_t> all = gather(host, mine);
  if (CPU_COUNT(&mine) == 0) return;
  const auto sharers = std::ranges::count_if(all, [&](cpu_set_t other) {
    CPU_AND(&other, &other, &mine);
    return CPU_COUNT(&other) > 0;
  });
  set_num_threads(std::clamp(CPU_COUNT(&mine) / static_cast<int>(sharers), 1, num_threads()));
}

Job join_job() {
  Job job;
  const long launched = launched_ranks();
  int started_by_program = 0;
  MPI_Initialized(&started_by_program);
  if (!started_by_program && launched == 0) return job;
  // NCCL's sums inside an NVLink switch take no fixed order. This is set before MPI starts threads
  // that read the environment, and only if the user has not chosen.
  setenv("NCCL_NVLS_ENABLE", "0", 0);
  static MpiLifetime* const mpi = started_by_program ? nullptr : new MpiLifetime;
  require_calls_from_any_thread();
  MPI_Comm_size(MPI_COMM_WORLD, &job.ranks);
  if (job.ranks == 1 && launched > 1) {
    fail(
        "ProcessGroup",
        "the launcher started {} ranks, but MPI sees only this one; use the mpirun of the MPI that "
        "Spool was built with, or srun --mpi=pmix",
        launched);
  }
  MPI_Comm_dup(MPI_COMM_WORLD, &job.world);
  MPI_Comm_set_errhandler(job.world, MPI_ERRORS_ARE_FATAL);
  MPI_Comm_rank(job.world, &job.rank);

  MPI_Comm host = MPI_COMM_NULL;
  MPI_Comm_split_type(job.world, MPI_COMM_TYPE_SHARED, job.rank, MPI_INFO_NULL, &host);
  MPI_Comm_rank(host, &job.rank_on_host);
  share_cores(host);
  MPI_Comm_free(&host);

  job.process = getpid();
  if (mpi) on_exit(leave_job, mpi);
  return job;
}

}  // namespace

std::unique_lock<std::recursive_mutex> take_turn(const Job& job) {
  if (!job.uses_mpi()) return {};
  static std::recursive_mutex mutex;
  std::unique_lock turn(mutex, std::try_to_lock);
  if (!turn) fail("ProcessGroup", "two threads are calling it at once; use it from one at a time");
  return turn;
}

const Job& this_job() {
  static const Job job = join_job();
  return job;
}

}  // namespace spool::detail
