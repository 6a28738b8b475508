// From the results of an op on each block, to its result on the whole.
#pragma once

#include "graph/blocks/layout.h"

namespace spool::graph {

/// Whether `merge` may fail for this op, whose inputs must then still be there.
bool may_run_again(const OpType& type);

/// `partials` has a tensor of [blocks, elements] for each output that the node makes. Returns the
/// outputs, or nothing if they would be less accurate than the op's own.
std::vector<Tensor> merge(const Node& node, const BlockLayout& layout, Inputs partials);

}  // namespace spool::graph
