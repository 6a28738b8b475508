#pragma once

#include <spool/optimizers.h>

#include <map>

#include "autograd/tape/shared_state.h"
#include "ops/elementwise/update.h"

namespace spool::detail {

inline constexpr double largest_rate_scale = 1e300;

struct OptimizerGroup {
  double learning_rate;
  double weight_decay;
  double momentum;
};

/// What an optimiser remembers about one parameter.
struct OptimizerSlot {
  Parameter parameter;
  std::size_t group = 0;
  int64_t steps = 0;
  /// The moments of kernels::UpdateRule. Each is undefined until a step needs it.
  Tensor first = {};
  Tensor second = {};
};

struct OptimizerState {
  const char* name;
  kernels::UpdateRule rule;
  Schedule schedule;
  /// The first holds the parameters that are in no other. Each overlap of the user's groups is a
  /// group here, so that a parameter has only one.
  std::vector<OptimizerGroup> groups;
  double smoothing = 0;
  double eps = 0;
  bool nesterov = false;
  bool decoupled_decay = false;
  double initial_square = 0;

  int64_t steps = 0;
  double rate_scale = 1;
  std::map<std::string, OptimizerSlot> slots = {};
  StateMutex mutex = {};

  /// Makes one if need be. Refuses a second parameter of the same name.
  OptimizerSlot& slot_for(const Parameter& parameter);
};

/// Updates the parameters, with every group's learning rate times `factor`, or else changes
/// nothing.
void take_step(OptimizerState& state, const Gradients& gradients, double factor);

}  // namespace spool::detail
