#pragma once

#include "graph/blocks/outline.h"

namespace spool::graph {

/// Ops that can run together on a few rows at a time, in the order of their calls.
using Group = std::vector<int>;

/// Puts every op in one group, and the groups in an order in which they can run. Unless it
/// `reorders`, that is the order of the calls.
std::vector<Group> find_groups(const Outline& outline, bool reorders);

}  // namespace spool::graph
