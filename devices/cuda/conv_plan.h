// Chooses a cuDNN engine, which needs only a description of the GPU, not the GPU.
#pragma once

#include <optional>

#include "devices/cuda/cudnn_descriptor.h"
#include "devices/cuda/kernels/product/libraries.h"

namespace spool::cuda {

/// The GPU to plan for.
struct PlanTarget {
  int compute_capability = 0;  ///< 90 for 9.0.
  // Give one of these two.
  cudnnHandle_t handle = nullptr;
  const Descriptor* device_properties = nullptr;
};

struct ConvPlan {
  Descriptor execution_plan;
  int64_t workspace_bytes;
  std::vector<cudnnBackendNumericalNote_t> numerical_notes;
  int64_t engine;     ///< cuDNN's number for it.
  int64_t place = 0;  ///< In cuDNN's ranking, from 0.
};

/// The first engine in cuDNN's ranking, from `first_place` on, that is deterministic, multiplies
/// directly at the precision asked for, has no known fault, and wants a moderate workspace. Nothing
/// is timed, so every run picks the same one.
std::optional<ConvPlan> plan_conv(const ConvProblem& problem, const PlanTarget& target,
                                  int64_t first_place = 0);

/// The arguments of one execution of a plan, which cuDNN calls a variant pack.
Descriptor bind_buffers(const ConvBuffers& buffers, void* workspace);

}  // namespace spool::cuda
