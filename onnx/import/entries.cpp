// ONNX does not say which initialisers were trained. Their uses, values and names tell.
#include <algorithm>
#include <ranges>

#include "io/disk/input.h"
#include "onnx/import/pytorch_notes.h"
#include "onnx/operators/operator.h"

namespace spool::importing {
namespace {

struct Uses {
  bool has_gradient = false;
  bool is_layer_weight = false;
  bool is_statistic = false;
  /// How the nodes that read it would have it lie.
  std::set<Role> roles;
};

Role role_in(const Node& node, int input) {
  if (node.op == "Conv" && input == 1) return Role::conv_filter;
  if (node.op == "ConvTranspose" && input == 1) return Role::conv_transpose_filter;
  const std::vector<int64_t>& flag = node.attribute("transB").integers;
  const bool is_transposed =
      (input == 1 && !flag.empty() && flag[0] != 0) ||
      (node.op == "Transpose" && node.attribute("perm").integers != std::vector<int64_t>{0, 1});
  return is_transposed ? Role::linear_weight : Role::plain;
}

std::vector<Uses> uses_of_values(const Graph& graph) {
  std::vector<Uses> uses(graph.sources.size());
  for (const Port& output : graph.outputs)
    uses[output.value] = {.has_gradient = true, .roles = {Role::plain}};
  for (const Node& node : std::views::reverse(graph.nodes)) {
    Uses later;
    for (const int output : present(node.outputs)) {
      later.has_gradient |= uses[output].has_gradient;
      later.is_layer_weight |= uses[output].is_layer_weight;
    }
    if (node.op == "Cast")
      later.has_gradient &= is_floating(dtype_numbered(node.attribute("to").integers.at(0)));
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      const Use use = node.rule->use_of(i);
      if (node.inputs[i] == absent || use == Use::form) continue;
      Uses& own = uses[node.inputs[i]];
      own.has_gradient |=
          later.has_gradient && (use == Use::data || use == Use::weight || use == Use::arranged);
      own.is_layer_weight |= use == Use::weight || (use == Use::arranged && later.is_layer_weight);
      own.is_statistic |= use == Use::statistic;
      if (use != Use::setting) own.roles.insert(role_in(node, i));
    }
  }
  return uses;
}

/// Training changes a running statistic, so nothing else may share its initialiser.
void separate_statistics(Graph& graph) {
  std::vector<int> readers(graph.sources.size());
  std::set<std::string> names;
  for (const Source& source : graph.sources) names.insert(source.name);
  std::map<std::vector<int>, std::vector<Node*>> calls_of_each_norm;
  for (Node& node : graph.nodes) {
    if (node.op == "BatchNormalization") {
      auto& calls = calls_of_each_norm[{node.inputs.begin() + 1, node.inputs.end()}];
      calls.push_back(&node);
      if (calls.size() > 1) continue;
    }
    for (const int input : present(node.inputs)) ++readers[input];
  }
  for (const auto& [inputs, calls] : calls_of_each_norm) {
    for (const int input : {3, 4}) {
      Source own = graph.sources[inputs[input - 1]];
      if (own.kind != Source::Kind::initializer || readers[inputs[input - 1]]-- == 1) continue;
      own.name += input == 3 ? "_mean" : "_var";
      own.name += names.contains(own.name) ? std::to_string(graph.sources.size()) : "";
      names.insert(own.name);
      for (Node* node : calls) node->inputs[input] = static_cast<int>(graph.sources.size());
      graph.sources.push_back(std::move(own));
    }
  }
}

/// Whether it has a very large or infinite value, or just two values of which one is 0.
bool looks_like_mask(const Tensor& x) {
  const double low = min(x).item();
  const double high = max(x).item();
  if (!(low > -1e4 && high < 1e30)) return true;
  return low != high && ((low == 0 && high == 1) || (high == 0 && low <= -100)) &&
         all(logical_or(equal(x, low), equal(x, high))).item<bool>();
}

bool is_trained(const Source& source, const Uses& uses, PyTorchNotes::Origin origin,
                bool is_from_pytorch) {
  using Origin = PyTorchNotes::Origin;
  const Tensor& x = source.value.stored;
  if (uses.is_statistic || x.numel() == 0 || origin == Origin::buffer ||
      source.note == detail::untrained_note)
    return false;
  if (origin == Origin::parameter || source.note == detail::trained_note) return true;
  if (!uses.has_gradient) return false;
  if (origin == Origin::invented) return uses.is_layer_weight && min(x).item() != max(x).item();
  if (uses.is_layer_weight) return true;
  for (const std::string_view buffer : {"mask", "mean", "std", "var"}) {
    if (source.name.ends_with(buffer) && source.name.find("log") == std::string::npos) return false;
  }
  return (x.rank() > 0 || is_from_pytorch) && !looks_like_mask(x);
}

/// Lays a weight out as Spool's own layers would, so that state dicts fit it too.
Role lay_out(Value& x, const std::set<Role>& roles) {
  const Role role = roles.size() == 1 ? *roles.begin() : Role::plain;
  const bool fits = role == Role::linear_weight ? x.rank() == 2 : x.rank() >= 3;
  if (role == Role::plain || !fits) return Role::plain;
  x.in_order(filter_order(x.rank()));
  return role;
}

}  // namespace

void choose_entries(const pb::ModelProto& model, const LoadOnnxOptions& options, Graph& graph) {
  PyTorchNotes notes(model);
  notes.separate_equal_parameters(graph);
  separate_statistics(graph);
  const std::vector<Uses> uses = uses_of_values(graph);
  std::set<std::string> asked_for(options.trainable.begin(), options.trainable.end());
  for (std::size_t i = 0; i < uses.size(); ++i) {
    Source& source = graph.sources[i];
    if (source.kind != Source::Kind::initializer || !is_floating(source.dtype) ||
        uses[i].roles.empty()) {
      continue;
    }
    const bool trainable =
        asked_for.erase(source.name) > 0 ||
        is_trained(source, uses[i], notes.origin(source.name), model.producer_name() == "pytorch");
    // A lone number stays on the host, where it can choose a faster op.
    if (!trainable && !uses[i].is_statistic && source.note != detail::untrained_note &&
        source.value.stored.numel() <= 1)
      continue;
    source.entry = {.role = lay_out(source.value, uses[i].roles), .trainable = trainable};
    source.value.is_constant = false;
  }
  if (!asked_for.empty()) {
    detail::fail(graph.subject, "it computes with no floating initialiser {} to make trainable",
                 detail::in_quotes(*asked_for.begin()));
  }
}

}  // namespace spool::importing
