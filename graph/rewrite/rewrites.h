// Changes to an analysed graph, which each leaves analysed. They look at this call's values and
// settings, so they are made on every call.
#pragma once

#include "graph/record/graph.h"
#include "graph/rewrite/kept_weights.h"

namespace spool::graph {

/// Gives products their kept weights. A convolution takes in the batch norm, addition and relu or
/// clamp from 0 that follow it, where nothing else reads the values between them.
void fuse_products(Graph& graph, KeptWeights& weights);

/// Where a max pool follows a relu, the gradient is masked by the maxima before it goes to their
/// winners. That is less work, and the relu's result need not be kept.
void mask_pooled_gradients(Graph& graph);

/// Batch norms whose results are only joined along the channels write them straight there.
void fuse_norms_into_concats(Graph& graph);

/// Makes two nodes of each large batch norm's gradient: its sums, and then dx. Each of them can run
/// block by block, which the whole cannot.
void split_norm_gradients(Graph& graph);

}  // namespace spool::graph
