#include "graph/planner.h"

#include <algorithm>

#include "graph/blocks/run_blocks.h"
#include "graph/rewrite/rewrites.h"

namespace spool::graph {

std::shared_ptr<const Planner::Plan> Planner::find(const Outline& outline) {
  const std::scoped_lock lock(mutex_);
  const auto found =
      std::ranges::find_if(plans_, [&](const auto& plan) { return plan->outline == outline; });
  if (found == plans_.end()) return nullptr;
  plans_.splice(plans_.begin(), plans_, found);
  return plans_.front();
}

void Planner::remember(const std::shared_ptr<const Plan>& plan) {
  constexpr std::size_t most_plans = 64;
  constexpr std::size_t most_ops = 1 << 16;
  const std::scoped_lock lock(mutex_);
  plans_.push_front(plan);
  std::size_t ops = 0;
  std::size_t plans = 0;
  plans_.remove_if([&](const auto& kept) {
    ops += kept->outline.ops.size();
    return ++plans > most_plans || ops > most_ops;
  });
}

bool Planner::run(Graph& graph) {
  graph.analyse();
  fuse_products(graph, weights_);
  mask_pooled_gradients(graph);
  fuse_norms_into_concats(graph);
  split_norm_gradients(graph);

  Outline outline(graph);
  std::shared_ptr<const Plan> plan = find(outline);
  const bool was_known = plan != nullptr;
  if (!was_known) {
    Schedule steps = schedule(outline);
    plan = std::make_shared<Plan>(Plan{std::move(outline), std::move(steps)});
    remember(plan);
  }
  for (const auto& [node, fused] : plan->schedule) {
    if (fused) {
      run_blocks(graph, *fused);
    } else {
      graph.run(graph.nodes[node]);
    }
  }
  return was_known;
}

}  // namespace spool::graph
