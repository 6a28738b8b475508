// Turns a spec into something to time, through the public API only.
#pragma once

#include "bench/spec.h"

namespace bench {

struct Workload {
  /// One repeat. It gives the results that a peer must reproduce.
  Function step;
  std::vector<Tensor> arguments;
  /// All that a peer needs to do the same work.
  TensorMap inputs = {};
  /// Whether `step` is to be timed under `compile`.
  bool is_compiled = false;
  /// A repeat's arithmetic by the direct method, and the least traffic it needs; 0 if unknown.
  double flops = 0;
  double bytes = 0;

  std::vector<Tensor> run() const { return step(arguments); }
};

/// An op's forward pass, and the gradients of all its inputs for a given cotangent if they
/// and the result have one floating dtype.
Workload op_workload(const Spec& spec, const TensorOptions& options, Precision precision);

/// Many tiny ops in a row, and their gradient.
Workload chain_workload(const Spec& spec, const TensorOptions& options);

/// A whole training step: forward, cross-entropy, backward and Adam.
Workload training_workload(const Spec& spec, const TensorOptions& options, Precision precision);

/// Each example's own gradients of all a model's parameters, in the order of their names.
Workload per_sample_workload(const Spec& spec, const TensorOptions& options, Precision precision);

/// A model's forward pass in evaluation mode, with random weights.
Workload inference_workload(const Spec& spec, const TensorOptions& options, Precision precision);

}  // namespace bench
