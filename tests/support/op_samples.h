// Small calls that between them run every registered op. The registry test checks each one's
// gradients, its tuned kernels against the portable ones, and other devices against the CPU.
#pragma once

#include <spool/transforms.h>

#include <string>
#include <vector>

namespace spool::testing {

/// An op counts as covered when `f` itself runs it, so a backward-only op needs a sample such as
/// `grad(g, cotangent)`. `f` must work in f32 and f64 on any device, and give the same result
/// twice.
struct OpSample {
  std::string label;
  Function f;
  /// Floating inputs are f64, away from kinks and ties, and at most a few hundred elements.
  std::vector<Tensor> inputs;
  bool cpu_only = false;
};

using OpSamples = std::vector<OpSample>;

/// The gradients of `f`, as a function of its inputs and then its cotangent.
inline Function pullback_of(const Function& f) {
  return [f](const std::vector<Tensor>& inputs) {
    return grad(f, inputs.back())(std::vector(inputs.begin(), inputs.end() - 1));
  };
}

OpSamples basic_op_samples();
OpSamples window_op_samples();
OpSamples learning_op_samples();
OpSamples sequence_op_samples();

OpSamples all_op_samples();

}  // namespace spool::testing
