#include <algorithm>
#include <cmath>

#include "graph/rewrite/rewrites.h"
#include "graph/switches.h"
#include "ops/shared/checks.h"

namespace spool::graph {
namespace {

using detail::Normalization;

constexpr int dscale_input = Normalization::dy + 1;
constexpr int dbias_input = Normalization::dy + 2;

bool is_worth_splitting(const Node& node) {
  const auto* grad = node.as<detail::BatchNormGradOp>();
  return grad && grad->wants_dx && grad->has_batch_statistics() && node.outputs[0].defined() &&
         detail::byte_size(node.inputs[0].spec()) >= switches.least_bytes &&
         NormInputGradOp{*grad, 0}.row_rule(node.inputs).use != detail::RowRule::mixed;
}

}  // namespace

bool is_all_finite(const Tensor& x) {
  return detail::visit_float(x.dtype(), [&]<class T>(T) {
    int spoilt = 0;
    for (const T value : x.values<T>()) spoilt |= !std::isfinite(value);
    return spoilt == 0;
  });
}

bool NormInputGradOp::has_finite_sums(Inputs inputs) {
  return is_all_finite(inputs[dscale_input]) && is_all_finite(inputs[dbias_input]);
}

void NormInputGradOp::forward(Forward& call) const {
  const Tensor& dscale = call.input(dscale_input);
  const auto given = [](const Tensor& sums) { return const_cast<void*>(detail::data_of(sums)); };
  kernels::NormalizeGrad grad{norm.kernel(call, nullptr),
                              true,
                              detail::data_of(call.input(Normalization::dy)),
                              call.output_data(),
                              given(dscale),
                              given(call.input(dbias_input)),
                              count};
  std::optional<detail::Scratch<double>> sums;
  if (grad.forward.extents.outer == count && !has_finite_sums({&call.input(0), dbias_input + 1})) {
    grad.dscale = sums.emplace(2 * dscale.numel()).data();
    grad.dbias = sums->data() + dscale.numel();
    grad.summed_over = 0;
  }
  kernels::launch(call.device(), grad);
}

void split_norm_gradients(Graph& graph) {
  std::vector<Node>& nodes = graph.nodes;
  auto gaps = std::ranges::count_if(nodes, is_worth_splitting);
  nodes.resize(nodes.size() + gaps);
  // From the end, so that each node moves once.
  for (auto i = std::ssize(nodes) - gaps - 1; gaps > 0; --i) {
    Node& whole = nodes[i];
    if (is_worth_splitting(whole)) {
      auto& sums = *static_cast<detail::BatchNormGradOp*>(whole.op);
      const Tensor& x = whole.inputs[0];
      const NormInputGradOp op{sums, x.numel() / x.dim(-1)};
      std::vector<Tensor> inputs(whole.inputs.begin(), whole.inputs.end());
      inputs.insert(inputs.end(), whole.outputs.begin() + 1, whole.outputs.end());
      graph.fill(nodes[i + gaps--], detail::op_type<NormInputGradOp>, &op, inputs,
                 whole.outputs.first(1));
      sums.wants_dx = false;
      whole.outputs[0] = {};
      TensorAccess::respecify(whole.outputs[0], detail::with_shape(x.spec(), 0));
    }
    std::swap(whole, nodes[i + gaps]);
  }
}

}  // namespace spool::graph
