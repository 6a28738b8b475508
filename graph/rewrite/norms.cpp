#include <algorithm>

#include "graph/rewrite/norm_parts.h"
#include "graph/rewrite/rewrites.h"
#include "graph/switches.h"

namespace spool::graph {
namespace {

using detail::Normalization;
using detail::RowRule;

bool is_channels_last(const Node& node, const Normalization& norm) {
  return detail::norm_row_rule(node.inputs, norm.axis, RowRule::apart).use != RowRule::mixed;
}

/// Whether the parts lie side by side along the last axis of a large tensor, and none is too narrow
/// for a vector.
bool are_bands(const Tensor& whole, Inputs parts) {
  constexpr int64_t least_band_bytes = 32;
  return switches.fuses_bands &&
         detail::byte_size(whole.spec()) >= switches.least_cut_bytes() / 4 &&
         std::ranges::all_of(parts, [&](const Tensor& part) {
           return part.dim(-1) < whole.dim(-1) &&
                  part.dim(-1) * size_of(part.dtype()) >= least_band_bytes;
         });
}

const detail::BatchNormGradOp* splittable_gradient(const Node& node) {
  const auto* grad = node.as<detail::BatchNormGradOp>();
  const bool is_splittable =
      grad && grad->wants_dx && grad->has_batch_statistics() && is_channels_last(node, *grad) &&
      detail::byte_size(node.inputs[0].spec()) >= switches.least_cut_bytes() / 4;
  return is_splittable ? grad : nullptr;
}

}  // namespace

void fuse_norms_into_concats(Graph& graph) {
  bool has_changed = false;
  for (Node& concat : graph.nodes) {
    if (!concat.is("concat") || !are_bands(concat.outputs[0], concat.inputs)) continue;
    NormConcatOp op;
    std::vector<Node*> norms;
    std::vector<Tensor> inputs;
    for (const Tensor& part : concat.inputs) {
      if (TensorAccess::is_ready(part) || !graph.only_user(part)) break;
      Node& node = graph.nodes[graph.value_of(part).producer];
      const auto* norm = node.as<detail::BatchNormOp>();
      if (!norm || !is_channels_last(node, *norm) || !are_same(node.outputs[0], part)) break;
      op.norms.push_back(*norm);
      norms.push_back(&node);
      inputs.insert(inputs.end(), node.inputs.begin(), node.inputs.end());
    }
    if (norms.size() < concat.inputs.size()) continue;
    Node fused = graph.make_node(detail::op_type<NormConcatOp>, &op, inputs, concat.outputs);
    for (Node* node : norms) Graph::drop(*node);
    Graph::drop(concat);
    concat = std::move(fused);
    has_changed = true;
  }
  if (has_changed) graph.analyse();
}

void split_norm_gradients(Graph& graph) {
  std::vector<Node>& nodes = graph.nodes;
  auto gaps = std::ranges::count_if(nodes, splittable_gradient);
  if (gaps == 0) return;
  nodes.resize(nodes.size() + gaps);
  // From the end, so that each node moves once.
  for (auto i = std::ssize(nodes) - gaps - 1; gaps > 0; --i) {
    Node& whole = nodes[i];
    if (const auto* grad = splittable_gradient(whole)) {
      const Tensor& x = whole.inputs[0];
      const NormInputGradOp op{{*grad}, x.numel() / x.dim(-1)};
      std::vector<Tensor> inputs(whole.inputs.begin(), whole.inputs.end());
      inputs.insert(inputs.end(), whole.outputs.begin() + 1, whole.outputs.end());
      nodes[i + gaps--] =
          graph.make_node(detail::op_type<NormInputGradOp>, &op, inputs, whole.outputs.first(1));
      Node sums = graph.make_node(detail::op_type<NormSumsOp>, &op.sums, whole.inputs,
                                  whole.outputs.subspan(1));
      Graph::drop(whole);
      whole = std::move(sums);
    }
    std::swap(whole, nodes[i + gaps]);
  }
  graph.analyse();
}

}  // namespace spool::graph
