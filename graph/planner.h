#pragma once

#include <list>

#include "graph/blocks/schedule.h"
#include "graph/rewrite/kept_weights.h"

namespace spool::graph {

/// What a compiled function remembers from call to call. None of it can change a result: a schedule
/// follows from its outline alone, and kept weights from values that are still the same.
class Planner {
 public:
  /// Rewrites the graph, and runs it by its schedule. Returns whether that was known.
  bool run(Graph& graph);

 private:
  struct Plan {
    Outline outline;
    Schedule schedule;
  };

  std::shared_ptr<const Plan> find(const Outline& outline);
  void remember(const std::shared_ptr<const Plan>& plan);

  detail::ForkSafeMutex mutex_;
  std::list<std::shared_ptr<const Plan>> plans_;  ///< The latest used first.
  KeptWeights weights_;
};

}  // namespace spool::graph
