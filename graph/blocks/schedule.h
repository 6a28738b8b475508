#pragma once

#include "graph/blocks/layout.h"

namespace spool::graph {

/// One node that runs whole, or several that run block by block.
struct Step {
  int node;
  std::unique_ptr<const BlockLayout> fused = nullptr;

  std::span<const int> ops() const { return fused ? std::span(fused->ops) : std::span(&node, 1); }
};
using Schedule = std::vector<Step>;

/// It never holds more memory at once than the ops would in the order of their calls.
Schedule schedule(const Outline& outline);

}  // namespace spool::graph
