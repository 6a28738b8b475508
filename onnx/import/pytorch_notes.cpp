#include "onnx/import/pytorch_notes.h"

#include <google/protobuf/unknown_field_set.h>

#include <algorithm>
#include <sstream>

namespace spool::importing {
namespace {

/// The field numbers of metadata_props, which the installed schema may be too old to name.
enum MetadataField { of_value = 4, of_node = 9, of_graph = 16 };

std::string metadata(const google::protobuf::MessageLite& message, MetadataField number,
                     std::string_view key) {
  google::protobuf::UnknownFieldSet fields;
  if (!fields.ParseFromString(message.SerializeAsString())) return {};
  for (int i = 0; i < fields.field_count(); ++i) {
    const google::protobuf::UnknownField& field = fields.field(i);
    pb::StringStringEntryProto entry;
    if (field.number() == number &&
        field.type() == google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED &&
        entry.ParseFromString(field.length_delimited()) && entry.key() == key) {
      return entry.value();
    }
  }
  return {};
}

/// The strings of a Python list, as "['a', 'b']".
std::vector<std::string> quoted_in(const std::string& text) {
  std::vector<std::string> strings;
  std::istringstream in(text);
  for (std::string part; std::getline(in, part, '\'') && std::getline(in, part, '\'');)
    strings.push_back(part);
  return strings;
}

}  // namespace

PyTorchNotes::PyTorchNotes(const pb::ModelProto& model) : model_(model) {
  if (model.producer_name() != "pytorch") return;
  // Its lines read "p_fc_weight: PARAMETER target='fc.weight'".
  std::istringstream signature(
      metadata(model.graph(), of_graph, "pkg.torch.export.ExportedProgram.graph_signature"));
  for (std::string line; std::getline(signature, line);) {
    const std::vector<std::string> target = quoted_in(line);
    if (target.empty()) continue;
    const bool is_parameter = line.find(": PARAMETER ") != std::string::npos;
    origins_[target[0]] = is_parameter ? Origin::parameter : Origin::buffer;
    targets_[line.substr(0, line.find(':'))] = target[0];
  }
  for (const pb::ValueInfoProto& info : model.graph().value_info()) {
    for (const std::string& name :
         quoted_in(metadata(info, of_value, "pkg.onnxscript.optimizer.folded_from"))) {
      if (origins_.contains(name) && origin(info.name()) != Origin::parameter) {
        origins_[info.name()] = origins_[name];
        folded_from_[info.name()] = name;
      }
    }
  }
}

PyTorchNotes::Origin PyTorchNotes::origin(const std::string& initializer) const {
  if (const auto found = origins_.find(initializer); found != origins_.end()) return found->second;
  const bool is_invented = origins_.empty() ? initializer.find("Constant") != std::string::npos
                                            : initializer.find('.') == std::string::npos;
  return is_invented ? Origin::invented : Origin::unknown;
}

void PyTorchNotes::separate_equal_parameters(Graph& graph) {
  if (model_.producer_name() != "pytorch") return;
  if (!origins_.empty()) return separate_by_notes(graph);
  // The older exporter leaves an Identity under each lost name.
  std::erase_if(graph.nodes, [&](const Node& node) {
    if (node.op != "Identity" || graph.sources[node.inputs[0]].kind != Source::Kind::initializer)
      return false;
    Source& twin = graph.sources[node.outputs[0]];
    std::string name = std::move(twin.name);
    twin = graph.sources[node.inputs[0]];
    twin.name = std::move(name);
    return true;
  });
}

std::vector<std::string> PyTorchNotes::arguments_of(const Node& node) const {
  // As "%y : call_function[target=linear](args = (%x, %p_fc_weight, %p_fc_bias), kwargs = {})".
  std::istringstream call(
      metadata(model_.graph().node(node.number), of_node, "pkg.torch.onnx.fx_node"));
  std::vector<std::string> arguments;
  for (std::string part; std::getline(call, part, '%');) {
    const auto found = targets_.find(part.substr(0, part.find_first_of(",)] ")));
    if (found != targets_.end()) arguments.push_back(found->second);
  }
  return arguments;
}

std::string PyTorchNotes::module_of(const Node& node) const {
  const auto scopes =
      quoted_in(metadata(model_.graph().node(node.number), of_node, "pkg.torch.onnx.name_scopes"));
  return scopes.size() < 2 ? "" : scopes[scopes.size() - 2];
}

// The newer one merges only small ones. A node's notes name what it was given before that.
void PyTorchNotes::separate_by_notes(Graph& graph) {
  constexpr int64_t most_merged = 1024;
  std::map<std::string, int> by_name;
  std::set<std::string> kept;
  std::vector<int> reads(graph.sources.size());
  for (int i = 0; i < std::ssize(graph.sources); ++i) {
    const std::string& name = graph.sources[i].name;
    by_name[name] = i;
    kept.insert(folded_from_.contains(name) ? folded_from_[name] : name);
  }
  for (const Node& node : graph.nodes) {
    for (const int input : present(node.inputs)) ++reads[input];
  }
  std::map<int, std::string> first_modules;
  std::map<std::pair<int, std::string>, int> twins;
  for (Node& node : graph.nodes) {
    const std::vector<std::string> arguments = arguments_of(node);
    std::vector<std::string> lost;
    std::ranges::copy_if(arguments, std::back_inserter(lost),
                         [&](const auto& name) { return !kept.contains(name); });
    if (node.op == "Add") std::ranges::reverse(lost);  // A layer's bias is its last.
    auto next_lost = lost.begin();
    for (int& input : node.inputs) {
      if (input == absent || reads[input] < 2) continue;
      Source twin = graph.sources[input];
      if (twin.kind != Source::Kind::initializer || !is_floating(twin.dtype) ||
          twin.value.stored.numel() > most_merged || origin(twin.name) == Origin::invented) {
        continue;
      }
      const bool is_folded = folded_from_.contains(twin.name);
      if (origin(twin.name) == Origin::unknown) {
        // It is a convolution's, with a batch norm folded in, and only its module is known.
        if (first_modules.try_emplace(input, module_of(node)).first->second == module_of(node))
          continue;
        twin.name = module_of(node) + twin.name.substr(twin.name.rfind('.'));
      } else if (next_lost == lost.end() ||
                 std::ranges::count(arguments, is_folded ? folded_from_[twin.name] : twin.name) >
                     0) {
        continue;
      } else {
        twin.name = *next_lost + (is_folded ? "_folded" : "");
        origins_[twin.name] = origins_[*next_lost++];
      }
      const auto [found, is_new] =
          twins.try_emplace({input, twin.name}, static_cast<int>(graph.sources.size()));
      input = found->second;
      if (!is_new) continue;
      while (!by_name.emplace(twin.name, input).second) twin.name += '_';
      graph.sources.push_back(std::move(twin));
    }
  }
}

}  // namespace spool::importing
