// Keeps the plans and the workspace of one stream's cuDNN convolutions.
#pragma once

#include <map>

#include "core/function_ref.h"
#include "core/memory/memory.h"
#include "devices/cuda/conv_plan.h"

namespace spool::cuda {

/// Not thread-safe.
class ConvRunner {
 public:
  /// Queues a plan with its arguments, as cudnnBackendExecute does.
  using Execute = detail::FunctionRef<cudnnStatus_t(const ConvPlan&, const Descriptor&)>;

  ConvRunner(const PlanTarget& target, detail::Memory& memory) : target_(target), memory_(memory) {}

  /// False, with nothing written, if no suitable engine takes the problem.
  bool run(const ConvProblem& problem, const ConvBuffers& buffers, Execute execute);

 private:
  std::optional<ConvPlan>& plan_for(const ConvProblem& problem);
  detail::Scratch<std::byte> borrow_workspace(int64_t bytes);

  PlanTarget target_;
  detail::Memory& memory_;
  std::map<ConvProblem, std::optional<ConvPlan>> plans_;
  int64_t workspace_bytes_ = 0;
};

}  // namespace spool::cuda
