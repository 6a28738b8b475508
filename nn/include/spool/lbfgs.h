// L-BFGS, for a smooth loss that is the same whenever it is computed, as in a physics-informed net.
#pragma once

#include <spool/tape.h>

#include <functional>

namespace SPOOL_API spool {

namespace detail {
struct LBFGSState;
struct NnAccess;
}  // namespace detail

/// The defaults are PyTorch's.
struct LBFGSOptions {
  detail::NamedFields named = {};
  /// The share of the proposed move that the line search tries first.
  double learning_rate = 1;
  /// In one call of `step`.
  int64_t max_iterations = 20;
  /// How many moves it remembers. Each takes twice the memory of the parameters.
  int64_t history = 100;
  /// It has converged if no element of the gradient is larger.
  double gradient_tolerance = 1e-7;
  /// Or if an iteration changes the loss, or every weight, by no more than this.
  double change_tolerance = 1e-9;
};

enum class LBFGSStop : uint8_t {
  max_iterations,
  converged,
  /// Even along the gradient it found no lower loss: the dtype's digits have run out, or the loss
  /// is noisy, or not finite nearby.
  stalled,
};

struct LBFGSResult {
  /// At the weights that the step leaves.
  double loss = 0;
  int64_t evaluations = 0;
  LBFGSStop stop = LBFGSStop::max_iterations;
};

struct LossAndGradients {
  Tensor loss;
  Gradients gradients;
};

/// Limited-memory BFGS, with a line search for the strong Wolfe conditions. Copies refer to the
/// same optimiser, which takes one step at a time.
class LBFGS {
 public:
  explicit LBFGS(const LBFGSOptions& options = {});
  // Moving copies, so that no LBFGS is ever empty.
  LBFGS(const LBFGS&) = default;
  LBFGS& operator=(const LBFGS&) = default;

  /// Lowers `loss()`, which it calls under a tape on `parameters`. These share a dtype and a
  /// device, and if they are not those of the last step, the history starts afresh. It backs away
  /// from a loss or gradient that is not finite, but refuses to start from one. If `loss` throws,
  /// the weights and the history are those of the last finished iteration.
  LBFGSResult step(const std::vector<Parameter>& parameters, const std::function<Tensor()>& loss);
  /// The same for a function with tapes of its own, which may sum over batches or ranks.
  LBFGSResult step(const std::vector<Parameter>& parameters,
                   const std::function<LossAndGradients()>& evaluate);

  /// How many times it has moved the weights, over all steps.
  int64_t iterations() const;

 private:
  friend struct detail::NnAccess;

  std::shared_ptr<detail::LBFGSState> state_;
};

}  // namespace spool
