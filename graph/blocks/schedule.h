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

/// How many more bytes than at the start are live during each op, in the order of the calls.
std::vector<int64_t> memory_by_op(const Outline& outline);

/// It never holds more memory at once than the ops would in the order of their calls.
Schedule schedule(const Outline& outline);

}  // namespace spool::graph
