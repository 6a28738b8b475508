#include "devices/cuda/conv_runner.h"

#include <algorithm>

namespace spool::cuda {

bool ConvRunner::run(const ConvProblem& problem, const ConvBuffers& buffers, Execute execute) {
  std::optional<ConvPlan>& plan = plan_for(problem);
  while (plan) {
    const auto workspace = borrow_workspace(plan->workspace_bytes);
    const cudnnStatus_t status = execute(*plan, bind_buffers(buffers, workspace.data()));
    if (is_supported(status, "a cuDNN convolution")) return true;
    // An engine may turn a problem down as late as this.
    plan = plan_conv(problem, target_, plan->place + 1);
  }
  return false;
}

std::optional<ConvPlan>& ConvRunner::plan_for(const ConvProblem& problem) {
  constexpr std::size_t max_plans = 8192;
  if (const auto found = plans_.find(problem); found != plans_.end()) return found->second;
  if (plans_.size() == max_plans) plans_.clear();
  return plans_.emplace(problem, plan_conv(problem, target_)).first->second;
}

/// Every plan asks for the largest size so far, so that all share one block. Between uses it lies
/// in the cache, which can give it back to the system; it then starts small again.
detail::Scratch<std::byte> ConvRunner::borrow_workspace(int64_t bytes) {
  if (memory_.stats().cached_bytes < workspace_bytes_) workspace_bytes_ = 0;
  workspace_bytes_ = std::max(workspace_bytes_, bytes);
  return detail::Scratch<std::byte>(workspace_bytes_, memory_);
}

}  // namespace spool::cuda
