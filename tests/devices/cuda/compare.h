// Checks a function on the GPU under test against the same function on the CPU.
#pragma once

#include <spool/spool.h>

#include "autograd/op/thread_state.h"
#include "tests/devices/cuda/simulator/simulator.h"
#include "tests/support/check.h"
#include "tests/support/kernel_choice.h"

namespace spool::testing {

using Tensors = std::vector<Tensor>;

inline constexpr Tolerance exactly{};

Tensor on_gpu(const Tensor& x);

/// Compares the outputs, and the gradients of the floating inputs for random cotangents.
Outcome gpu_matches_cpu(const Function& f, const Tensors& inputs, Tolerance tolerance);

/// Whether a second run on the GPU gives the same bits, in outputs and gradients.
Outcome gpu_repeats(const Function& f, const Tensors& inputs);

/// The paths of the kernels that `f` launches on the GPU.
std::string gpu_paths(const Function& f, const Tensors& inputs);

}  // namespace spool::testing
