// Changes to a graph's nodes. They look at this call's values, so they are made on every call.
// Each needs the graph analysed, and leaves it to be analysed again.
#pragma once

#include "graph/record/graph.h"
#include "graph/rewrite/kept_weights.h"
#include "ops/norm/batch_norm_ops.h"

namespace spool::graph {

/// Gives products their kept weights. A convolution takes in the batch norm, addition and relu that
/// follow it, where nothing else reads the values between them.
void fuse_products(Graph& graph, KeptWeights& weights);

/// Makes two nodes of each large batch norm's gradient: its sums, and then NormInputGradOp. Each of
/// them can run block by block, which the whole cannot.
void split_norm_gradients(Graph& graph);

/// Gives dx from the inputs of BatchNormGradOp and its dscale and dbias.
struct NormInputGradOp {
  static constexpr const char* name = "batch_norm_input_grad";
  static constexpr unsigned overwritable_inputs = 1U << detail::Normalization::dy;
  detail::Normalization norm;
  int64_t count;  ///< Of each channel's elements in the whole batch.
  SPOOL_ATTRIBUTES(norm, count);

  /// Otherwise it must have the whole batch, to sum it in a form that cannot overflow.
  static bool has_finite_sums(Inputs inputs);

  detail::RowRule row_rule(Inputs inputs) const {
    return detail::norm_row_rule(inputs, norm.axis, detail::RowRule::apart);
  }
  void forward(Forward& call) const;
};

/// For a tensor of f32 or f64 on the CPU.
bool is_all_finite(const Tensor& x);

}  // namespace spool::graph
