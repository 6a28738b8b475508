#include <algorithm>
#include <numeric>

#include "graph/blocks/schedule.h"
#include "graph/rewrite/norm_parts.h"
#include "graph/rewrite/rewrites.h"

namespace spool::graph {
namespace {

using detail::Normalization;

bool is_channels_last(const Node& node, const Normalization& norm) {
  return detail::norm_row_rule(node.inputs, norm.axis, RowRule::apart).use != RowRule::mixed;
}

/// Whether the parts lie side by side along the last axis of a large tensor, and none is empty or
/// too narrow for a vector.
bool are_bands(const Tensor& whole, Inputs parts) {
  constexpr int64_t least_band_bytes = 32;
  return switches.fuses_bands && whole.defined() &&
         detail::byte_size(whole.spec()) >= switches.least_cut_bytes() / 4 &&
         std::ranges::all_of(parts, [&](const Tensor& part) {
           return part.defined() && part.dim(-1) < whole.dim(-1) &&
                  part.dim(-1) * size_of(part.dtype()) >= least_band_bytes;
         });
}

const detail::BatchNormGradOp* splittable_gradient(const Node& node) {
  const auto* grad = node.as<detail::BatchNormGradOp>();
  return grad && grad->wants_dx && grad->has_batch_statistics() && is_channels_last(node, *grad)
             ? grad
             : nullptr;
}

/// For each node, the channel at which its dy starts, or -1 if it keeps the dy that it has.
std::vector<int64_t> bypass_splits(Graph& graph) {
  std::vector<int64_t> first_channels(graph.nodes.size(), -1);
  std::vector<int64_t> memory;
  int64_t peak = 0;
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    const Node& split = graph.nodes[i];
    if (!split.is("split") || !are_bands(split.inputs[0], split.outputs)) continue;
    int last = i;
    if (!std::ranges::all_of(split.outputs, [&](const Tensor& part) {
          const Node* user = graph.only_user(part);
          last = std::max(last, graph.value_of(part).last_user);
          return user && splittable_gradient(*user) &&
                 are_same(user->inputs[Normalization::dy], part);
        })) {
      continue;
    }
    // Each part now lasts as long as the last one did.
    if (memory.empty()) peak = std::ranges::max(memory = memory_by_op(Outline(graph)));
    std::vector<int64_t> longer(last + 1 - i);
    for (const Tensor& part : split.outputs) longer[graph.value_of(part).last_user - i] += detail::byte_size(part.spec());
    std::partial_sum(longer.begin(), longer.end(), longer.begin());
    std::transform(longer.begin(), longer.end(), memory.begin() + i, longer.begin(), std::plus());
    if (switches.minds_memory && std::ranges::max(longer) > peak) continue;
    std::ranges::copy(longer, memory.begin() + i);
    int64_t channel = 0;
    for (const Tensor& part : split.outputs) {
      const int user = graph.value_of(part).last_user;
      graph.nodes[user].inputs[Normalization::dy] = split.inputs[0];
      first_channels[user] = std::exchange(channel, channel + part.dim(-1));
    }
  }
  return first_channels;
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
  nodes.reserve(nodes.size() + gaps);
  const std::vector<int64_t> first_channels = bypass_splits(graph);
  nodes.resize(nodes.size() + gaps);
  // From the end, so that each node moves once.
  for (auto i = std::ssize(nodes) - gaps - 1; gaps > 0; --i) {
    Node& whole = nodes[i];
    const auto* grad = splittable_gradient(whole);
    if (grad && (first_channels[i] >= 0 ||
                 detail::byte_size(whole.inputs[0].spec()) >= switches.least_cut_bytes() / 4)) {
      const Tensor& x = whole.inputs[0];
      const NormInputGradOp op{{*grad, std::max<int64_t>(first_channels[i], 0)},
                               x.numel() / x.dim(-1)};
      std::vector<Tensor> inputs(whole.inputs.begin(), whole.inputs.end());
      inputs.insert(inputs.end(), whole.outputs.begin() + 1, whole.outputs.end());
      nodes[i + gaps] =
          graph.make_node(detail::op_type<NormInputGradOp>, &op, inputs, whole.outputs.first(1));
      Node sums = graph.make_node(detail::op_type<NormSumsOp>, &op.sums, whole.inputs,
                                  whole.outputs.subspan(1));
      Graph::drop(whole);
      whole = std::move(sums);
    }
    if (grad) --gaps;
    std::swap(whole, nodes[i + gaps]);
  }
  graph.analyse();
}

}  // namespace spool::graph
