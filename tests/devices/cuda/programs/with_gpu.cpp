// Runs a test program on the first GPU, or exits with the status that CTest takes as "skipped".
#include <spool/runtime.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

int main(int argc, char** argv) {
  constexpr int skipped = 77;
  if (argc < 2) {
    std::fputs("usage: with_gpu PROGRAM [ARGUMENT...]\n", stderr);
    return 2;
  }
  // Only a machine with no GPU is excused. One whose GPU fails to start fails the tests.
  if (spool::gpu_count() == 0) {
    std::puts(spool::device_status(spool::Device::cuda()).description.c_str());
    return skipped;
  }
  setenv("SPOOL_TEST_DEVICE", "cuda:0", 1);
  execv(argv[1], argv + 1);
  std::perror(argv[1]);
  return 2;
}
