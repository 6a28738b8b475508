// GPUs for machines that have none. They run the CUDA module's dispatch, launch arithmetic and
// kernel bodies on the host, with threads in shuffled order, over guarded memory. A program that
// links this has them as cuda:1000 and cuda:1001.
#pragma once

#include <spool/device.h>

#include <set>

#include "devices/cuda/kernels/product/libraries.h"

namespace spool::testing {

/// What the simulated GPUs share. Use it while none is working.
struct Simulation {
  /// When false, kernels and copies are skipped, so that work of any size is cheap to trace.
  bool computes = true;
  /// Even then, each launch runs this many of its last indices.
  int64_t last_indices = 0;
  /// When false, cuDNN has no plan for anything.
  bool has_conv_plans = true;

  int64_t launches = 0;
  /// How often the host has waited for a GPU.
  int64_t waits = 0;
  /// How many bytes it has sent to one.
  int64_t uploaded_bytes = 0;
  /// What cuDNN has been asked for, and how many convolutions went without it.
  std::set<cuda::ConvProblem> convolutions;
  int64_t portable_convolutions = 0;
};

Simulation& simulation();

/// `which` is 0 or 1.
Device simulated_gpu(int which = 0);

/// The real GPU that SPOOL_TEST_DEVICE names, or else a simulated one.
Device gpu_under_test();

}  // namespace spool::testing
