// Usage: threaded_job HOW
// Starts and ends a job from the threads named, and prints what MPI saw of that.
#include <mpi.h>
#include <spool/distributed.h>
#include <spool/spool.h>

#include <cstdio>
#include <cstdlib>
#include <thread>

using namespace spool;

// MPI lets a program wrap its calls. What MPI calls the main thread is the one that started it.
int MPI_Finalize() {
  int is_main = 0;
  MPI_Is_thread_main(&is_main);
  std::printf("finalised by %s\n", is_main ? "its starter" : "another thread");
  return PMPI_Finalize();
}

namespace {

void work() {
  const double ranks = ProcessGroup::join().sum(ones({1})).item();
  const char* const nvls = std::getenv("NCCL_NVLS_ENABLE");
  std::printf("%g ranks, NVLS %s\n", ranks, nvls ? nvls : "unset");
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) return 2;
  const std::string how = argv[1];
  if (how == "worker-joins") {
    std::thread(work).join();
  } else if (how == "worker-exits") {
    work();
    std::thread(std::exit, 0).join();
  } else {
    int granted = 0;
    MPI_Init_thread(nullptr, nullptr,
                    how == "funneled" ? MPI_THREAD_FUNNELED : MPI_THREAD_SERIALIZED, &granted);
    work();
    MPI_Finalize();
  }
} catch (const Error& error) {
  std::printf("error: %s\n", error.what());
  return 1;
}
