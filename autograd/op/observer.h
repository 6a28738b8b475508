// How the profiler and the NaN detector watch the ops of a thread.
#pragma once

#include <spool/op.h>

#include "autograd/op/thread_state.h"
#include "core/function_ref.h"

namespace spool::detail {

struct OpCall {
  const char* name;
  Device device;
  Inputs inputs;
  std::span<const Tensor> outputs;  ///< Undefined until the op has run.
  /// An optimiser's step: the inputs are each parameter and its gradient, the outputs the new
  /// values.
  std::span<const std::string_view> updated_names = {};
};

/// Sees each op that its thread runs while it exists, but for those inside another's `forward`.
class OpObserver : public ThreadLink<OpObserver, &ThreadState::observer> {
 public:
  OpObserver() : ThreadLink(this) {}
  virtual ~OpObserver() = default;

  /// Must call `run` once. An input may hold the output's values afterwards.
  virtual void observe(const OpCall& call, FunctionRef<void()> run) = 0;
  /// Whether it, or one that encloses it, may throw once an op has run.
  virtual bool may_refuse() const { return enclosing() && enclosing()->may_refuse(); }
};

/// Calls `run` under `observer` and those that enclose it.
void run_observed(OpObserver* observer, const OpCall& call, FunctionRef<void()> run);

}  // namespace spool::detail
