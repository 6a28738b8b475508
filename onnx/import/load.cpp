// The steps of load_onnx. Only the last one touches the store.
#include <algorithm>
#include <ranges>

#include "io/disk/input.h"
#include "nn/store/store_state.h"
#include "onnx/import/model_file.h"

namespace spool {
namespace importing {
namespace {

constexpr const char* dropout_entry = "dropout_state";

void mark_last_uses(Graph& graph) {
  std::vector<bool> is_needed_later(graph.sources.size());
  for (const Port& output : graph.outputs) is_needed_later[output.value] = true;
  for (Node& node : std::views::reverse(graph.nodes)) {
    for (const int input : present(node.inputs)) {
      if (!is_needed_later[input]) node.last_uses.push_back(input);
    }
    for (const int input : node.last_uses) is_needed_later[input] = true;
  }
}

/// A scope takes no name with nothing between two dots, or before or after one.
std::string entry_name(std::string_view given) {
  std::string name;
  for (const char letter : given) {
    if (letter == '.' && (name.empty() || name.back() == '.')) name += '_';
    name += letter;
  }
  return name.empty() || name.back() == '.' ? name + '_' : name;
}

void make_entries(Graph& graph) {
  detail::StoreState& store = detail::NnAccess::state(graph.scope);
  std::set<std::string> paths = {"__metadata__"};
  const auto reserve = [&](const std::string& name) {
    const std::string path = (graph.scope / name).path();
    if (store.find(path) || !paths.insert(path).second) {
      detail::fail(graph.subject,
                   "the store already has an entry {}; give the model a scope of its own",
                   detail::in_quotes(path));
    }
  };
  const bool has_dropout = std::ranges::count(graph.nodes, "Dropout", &Node::op) > 0;
  if (has_dropout) reserve(dropout_entry);
  for (Source& source : graph.sources) {
    if (!source.entry) continue;
    reserve(entry_name(source.name));
    source.value.stored = to(cast(source.value.stored, graph.store.dtype), graph.store.device);
  }
  for (Source& source : graph.sources) {
    if (!source.entry) continue;
    source.parameter = graph.scope.parameter(entry_name(source.name),
                                             std::exchange(source.value.stored, {}), *source.entry);
  }
  if (has_dropout) graph.generator = graph.scope.generator(dropout_entry);
  for (const Node& node : graph.nodes) {
    if (node.op != "BatchNormalization") continue;
    const std::optional<Parameter>& mean = graph.sources[node.inputs[3]].parameter;
    if (mean && !graph.is_trained(node.inputs[1]) && !graph.is_trained(node.inputs[2]))
      store.allow_freezing(mean->name());
  }
}

OnnxModel load(ModelFile file, const Scope& scope, const LoadOnnxOptions& options) {
  const auto graph = std::make_shared<detail::OnnxGraph>(
      detail::OnnxGraph{{file.subject, scope, detail::NnAccess::state(scope).options}});
  read_graph(file, options, *graph);
  choose_entries(file.model, options, *graph);
  fuse(*graph);
  mark_last_uses(*graph);
  make_entries(*graph);
  return OnnxModel(graph);
}

}  // namespace
}  // namespace importing

OnnxModel load_onnx(const std::string& path, const Scope& scope, const LoadOnnxOptions& options) {
  return importing::load(importing::ModelFile(path), scope, options);
}

OnnxModel load_onnx(std::span<const std::byte> bytes, const Scope& scope,
                    const LoadOnnxOptions& options) {
  return importing::load(importing::ModelFile(bytes), scope, options);
}

}  // namespace spool
