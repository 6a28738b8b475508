// This process's place in an MPI job, from its start to its end.
#pragma once

#include <mpi.h>
#include <sys/types.h>

#include <mutex>
#include <vector>

namespace spool::detail {

/// MPI's own errors end the job with MPI's message, so no call to it is checked.
struct Job {
  /// A communicator of our own, so that a program's other MPI calls cannot meet ours.
  MPI_Comm world = MPI_COMM_NULL;
  int rank = 0;
  int ranks = 1;
  int rank_on_host = 0;
  /// A forked child, whose id differs, is no part of the job.
  pid_t process = 0;

  /// False in a process that no launcher started. A launched job of one rank does use MPI and NCCL.
  bool uses_mpi() const { return world != MPI_COMM_NULL; }
};

/// Held through a call that talks to other ranks. Calls from two threads at once would reach each
/// rank in an order of its own, so the second is refused.
[[nodiscard]] std::unique_lock<std::recursive_mutex> take_turn(const Job& job);

/// Joins the job on the first call.
const Job& this_job();

/// Every rank's `mine`, by rank.
template <class T>
std::vector<T> gather(MPI_Comm ranks, const T& mine) {
  int count = 0;
  MPI_Comm_size(ranks, &count);
  std::vector<T> all(count);
  MPI_Allgather(&mine, sizeof(T), MPI_BYTE, all.data(), sizeof(T), MPI_BYTE, ranks);
  return all;
}

}  // namespace spool::detail
