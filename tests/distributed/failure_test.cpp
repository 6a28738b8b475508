#include <spool/checkpoint.h>
#include <spool/layers.h>

#include "tests/examples/process.h"
#include "tests/support/check.h"
#include "tests/support/paths.h"

namespace spool::testing {
namespace {

/// mpirun's status when it gave up on a job that hung: ETIMEDOUT.
constexpr int job_timed_out = 110;

/// Checks that a job ends by itself and prints each of `words`.
int job_status(const std::string& flags, const std::string& program, const std::string& arguments,
               const std::vector<std::string>& words, const std::string& folder = ".") {
  const Finished job =
      Process("mpirun-local " + flags + " '" + build_path("bin/" + program) + "' " + arguments,
              folder)
          .wait();
  INFO(job.output);
  CHECK(job.status != job_timed_out);
  for (const std::string& word : words) {
    CHECK_MESSAGE(job.output.find(word) != std::string::npos, word);
  }
  return job.status;
}

void check_job_ends(int ranks, const std::string& how, const std::vector<std::string>& words) {
  const TemporaryFolder folder;
  CHECK(job_status(std::to_string(ranks) + " shared-memory", "failing_job", how + " run", words,
                   folder.path()) != 0);

  // Rank 0 may have been ended while it saved the third step.
  ParameterStore store;
  const Linear net(store.root(), 300, 300);
  const SGD optimizer;
  load_checkpoint(folder / "run", store, {.optimizers = {optimizer}});
  CHECK((optimizer.steps() == 2 || optimizer.steps() == 3));
}

TEST_CASE("an exception on one rank ends the job with its message") {
  check_job_ends(3, "throw", {"error: the data is damaged", "rank 2 exited with status 1"});
  check_job_ends(2, "uncaught", {"the data is damaged", "rank 1"});
}

TEST_CASE("a killed rank ends the job") { check_job_ends(3, "kill", {"rank 2", "signal 9"}); }

TEST_CASE("a rank that returns early ends the job") {
  check_job_ends(2, "return", {"rank 0 has reached average, but rank 1 has reached exit"});
}

#ifdef SPOOL_WITH_NCCL
TEST_CASE("a network fault ends the job while every rank waits for its GPU") {
  CHECK(job_status("2 shared-memory", "simulated_rank_tests",
                   "--no-skip '--test-case=*loses its network'",
                   {"NCCL failed on rank 1", "network error"}) != 0);
}
#endif

TEST_CASE("the thread that started MPI ends it, whichever threads join and exit") {
  for (const char* how : {"worker-joins", "worker-exits"}) {
    CHECK(job_status("2 shared-memory", "threaded_job", how, {"2 ranks", "by its starter"}) == 0);
  }
}

TEST_CASE("a program's own MPI must take calls from any thread") {
  CHECK(job_status("1 shared-memory", "threaded_job", "serialized", {"1 ranks"}) == 0);
  CHECK(job_status("1 shared-memory", "threaded_job", "funneled",
                   {"runs with MPI_THREAD_FUNNELED", "needs MPI_THREAD_SERIALIZED"}) != 0);
}

TEST_CASE("NCCL does not sum inside a switch unless the user asks for it") {
  CHECK(job_status("1 shared-memory env -u NCCL_NVLS_ENABLE", "threaded_job", "worker-joins",
                   {"NVLS 0"}) == 0);
  CHECK(job_status("1 shared-memory env NCCL_NVLS_ENABLE=1", "threaded_job", "worker-joins",
                   {"NVLS 1"}) == 0);
}

}  // namespace
}  // namespace spool::testing
