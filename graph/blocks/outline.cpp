#include "graph/blocks/outline.h"

#include <algorithm>
#include <unordered_map>

namespace spool::graph {
namespace {

const TensorSpec& spec_of(const Tensor& x) { return TensorAccess::remembered_spec(x); }

/// The shape whose axis 0 is the op's rows.
const Shape& leading_shape(const Node& node, const RowRule& rule) {
  return spec_of(rule.use == RowRule::apart ? node.outputs[0] : node.inputs[0]).shape;
}

RowRule rule_of(const Node& node) {
  const auto is_view = [](const Tensor& y) { return !y.defined() && spec_of(y).shape.numel() > 0; };
  const auto is_empty = [](const Tensor& x) { return x.numel() == 0; };
  if (!switches.runs_blocks || !node.type->row_rule || std::ranges::any_of(node.outputs, is_view) ||
      std::ranges::any_of(node.inputs, is_empty)) {
    return {};
  }
  RowRule rule = node.type->row_rule(node.op, node.inputs);
  if (rule.use == RowRule::mixed) return {};
  const Shape& shape = leading_shape(node, rule);
  if (shape.numel() < 2) return {};
  rule.ignores_shape = rule.ignores_shape && std::ranges::all_of(node.inputs, [&](const Tensor& x) {
                         return x.numel() == 1 || x.numel() == shape.numel();
                       });
  const int64_t blocks = shape[0] / rule.least_rows;
  return rule.ignores_shape || blocks >= switches.least_blocks ? rule : RowRule{};
}

}  // namespace

Outline::Outline(const Graph& graph) : values(graph.values.size()) {
  ops.reserve(graph.nodes.size());
  operands.reserve(4 * graph.nodes.size());
  std::unordered_map<const detail::Storage*, std::pair<int, int64_t>> old_values;
  for (const Node& node : graph.nodes) {
    RowRule rule = rule_of(node);
    const bool is_cut = rule.use != RowRule::mixed;
    const Shape shape = is_cut ? leading_shape(node, rule) : Shape(0);
    const auto first = static_cast<int>(operands.size());
    for (const Tensor& x : node.inputs) {
      const auto index = &x - node.inputs.data();
      const bool is_whole = !is_cut || (index < 32 && (rule.whole_inputs >> index & 1U) != 0);
      const bool has_rows =
          !is_whole &&
          (rule.ignores_shape ? x.numel() > 1 : x.rank() >= shape.rank() && x.dim(0) == shape[0]);
      const detail::Storage& storage = TensorAccess::storage(x);
      int value = TensorAccess::is_ready(x) ? none : storage.number;
      if (value == none && (has_rows || storage.bytes >= allowed.least_bytes)) {
        auto& [number, uses] =
            old_values.try_emplace(&storage, static_cast<int>(values.size()), 0).first->second;
        if (++uses == 1) values.push_back({storage.bytes});
        value = number;
        values[value].escapes =
            storage.bytes < allowed.least_bytes || !TensorAccess::has_owners(x, uses);
      }
      operands.push_back({value, has_rows, x.dtype(), detail::byte_size(x.spec())});
    }
    for (const Tensor& y : node.outputs) {
      const int64_t bytes = detail::byte_size(spec_of(y));
      const int value = y.defined() ? TensorAccess::storage(y).number : none;
      if (value != none)
        values[value] = {bytes, static_cast<int>(ops.size()), graph.values[value].escapes};
      operands.push_back(
          {value, value != none && rule.use == RowRule::apart, spec_of(y).dtype, bytes});
    }
    ops.push_back({node.type, rule, shape[0], shape.numel(), first,
                   static_cast<int>(node.inputs.size()), static_cast<int>(node.outputs.size())});
  }
}

bool Outline::may_overwrite(int op, const Operand& input) const {
  const auto index = &input - inputs(op).data();
  const Operand& output = outputs(op)[0];
  const auto is_same = [&](const Operand& other) { return other.value == input.value; };
  return index < 32 && (ops[op].type->overwritable_inputs >> index & 1U) != 0 &&
         input.value != none && output.value != none && input.dtype == output.dtype &&
         input.bytes == output.bytes && input.bytes == values[input.value].bytes &&
         std::ranges::count_if(inputs(op), is_same) == 1;
}

}  // namespace spool::graph
