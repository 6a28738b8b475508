#include <algorithm>

#include "devices/kernels/pool.h"
#include "graph/rewrite/rewrites.h"
#include "graph/switches.h"

namespace spool::graph {
namespace {

bool routes_to_input(const Node& node) {
  if (!node.is("max_pool_grad")) return false;
  const detail::Attributes attributes(*node.type, node.op);
  return std::get<int64_t>(attributes["direction"][0]) ==
         static_cast<int64_t>(kernels::WinnerRoute::Direction::to_input);
}

}  // namespace

void mask_pooled_gradients(Graph& graph) {
  if (!switches.masks_pooled_gradients) return;
  const auto producer = [&](const Tensor& x) -> Node& {
    return graph.nodes[graph.value_of(x).producer];
  };
  bool has_changed = false;
  for (Node& mask : graph.nodes) {
    if (!mask.is("relu_grad") || std::ranges::any_of(mask.inputs, TensorAccess::is_ready)) continue;
    const Tensor& routed = mask.inputs[0];
    const Tensor& y = mask.inputs[1];
    if (!graph.only_user(routed) || graph.value_of(y).uses != 2 || graph.value_of(y).escapes)
      continue;
    Node& route = producer(routed);
    if (!routes_to_input(route) || TensorAccess::is_ready(route.inputs[1])) continue;
    const Node& pool = producer(route.inputs[1]);
    if (!pool.is("max_pool") || !are_same(pool.inputs[0], y) ||
        !are_same(route.outputs[0], routed) || routed.spec() != y.spec()) {
      continue;
    }
    // The two nodes trade places.
    const Tensor masked = graph.new_value(route.inputs[0].spec(), nullptr);
    mask.inputs[0] = std::exchange(route.inputs[0], masked);
    mask.inputs[1] = pool.outputs[0];
    route.outputs[0] = std::exchange(mask.outputs[0], masked);
    std::swap(mask, route);
    has_changed = true;
  }
  if (has_changed) graph.analyse();
}

}  // namespace spool::graph
