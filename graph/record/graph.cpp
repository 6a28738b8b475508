#include "graph/record/graph.h"

#include <algorithm>
#include <ranges>

#include "ops/norm/batch_norm_ops.h"

namespace spool::graph {

Tensor Graph::new_value(const TensorSpec& spec, std::shared_ptr<detail::PendingWork> work) {
  Tensor x = TensorAccess::pending(spec.shape, spec.dtype, std::move(work));
  TensorAccess::storage(x).number = static_cast<int32_t>(values.size());
  values.emplace_back();
  return x;
}

std::span<Tensor> Graph::copy_of(Inputs tensors) {
  auto* first = static_cast<Tensor*>(arena_.allocate(tensors.size_bytes() + 1, alignof(Tensor)));
  return {first, std::uninitialized_copy(tensors.begin(), tensors.end(), first)};
}

Node Graph::make_node(const OpType& type, const void* op, Inputs inputs, Inputs outputs) {
  Node node;
  try {
    node.inputs = copy_of(inputs);
    node.outputs = copy_of(outputs);
    node.op = arena_.allocate(type.size, type.alignment);
    type.copy(node.op, op);
    node.type = &type;
  } catch (...) {
    drop(node);
    throw;
  }
  return node;
}

void Graph::drop(Node& node) {
  std::destroy(node.inputs.begin(), node.inputs.end());
  std::destroy(node.outputs.begin(), node.outputs.end());
  if (node.type) node.type->destroy(node.op);
  node = {};
}

void Graph::analyse() {
  std::ranges::fill(values, Value{});
  const auto value = [&](const Tensor& x) -> Value& {
    return values[TensorAccess::storage(x).number];
  };
  for (Node& node : std::views::reverse(nodes)) {
    bool is_needed = false;
    for (const Tensor& y : node.outputs) {
      if (!y.defined()) continue;
      value(y).escapes = TensorAccess::storage(y).references > 1 + value(y).uses;
      is_needed |= value(y).escapes || value(y).uses > 0;
    }
    if (!is_needed) drop(node);
    for (const Tensor& x : node.inputs) {
      if (!TensorAccess::is_ready(x)) ++value(x).uses;
    }
  }
  std::erase_if(nodes, [](const Node& node) { return !node.type; });
  for (int i = 0; i < std::ssize(nodes); ++i) {
    for (const Tensor& x : nodes[i].inputs) {
      if (!TensorAccess::is_ready(x)) value(x).last_user = i;
    }
    for (const Tensor& y : nodes[i].outputs) {
      if (y.defined()) value(y).producer = i;
    }
  }
}

Node* Graph::only_user(const Tensor& x) {
  const Value& value = value_of(x);
  return value.escapes || value.uses != 1 || !nodes[value.last_user].type ? nullptr
                                                                          : &nodes[value.last_user];
}

void Graph::run(Node& node) {
  specs_.clear();
  for (const Tensor& y : node.outputs) specs_.push_back(TensorAccess::remembered_spec(y));
  results_.resize(specs_.size());
  Forward call = detail::ForwardAccess::make(*node.type, node.inputs, specs_, results_,
                                             node.type->overwritable_inputs, node.kept.get());
  detail::ForwardAccess::run(node.op, call);
  for (std::size_t i = 0; i < results_.size(); ++i) {
    if (node.outputs[i].defined()) TensorAccess::fulfil(node.outputs[i], results_[i]);
  }
  results_.clear();
  drop(node);
}

void Graph::clear() noexcept {
  for (Node& node : nodes) {
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const Tensor& y = node.outputs[i];
      if (!y.defined() || TensorAccess::is_ready(y)) continue;
      // Running statistics are the one state that is ever pending. They stay as they were.
      if (node.as<detail::RunningMomentsOp>() && TensorAccess::is_ready(node.inputs[i])) {
        TensorAccess::fulfil(y, node.inputs[i]);
      } else {
        TensorAccess::storage(y).readiness = detail::Readiness::lost;
      }
    }
    drop(node);
  }
  nodes.clear();
  values.clear();
  results_.clear();
  arena_.release();
}

}  // namespace spool::graph
