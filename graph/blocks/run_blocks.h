#pragma once

#include "graph/blocks/layout.h"

namespace spool::graph {

/// Runs a group of nodes as Graph::run does one. Each thread takes a few rows through all of them,
/// with the ops' own forward rules, while those rows are in its cache.
void run_blocks(Graph& graph, const BlockLayout& layout);

}  // namespace spool::graph
