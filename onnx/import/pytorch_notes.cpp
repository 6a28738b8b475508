#include "onnx/import/pytorch_notes.h"

#include <google/protobuf/unknown_field_set.h>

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
    aliases_[target[0]] = '%' + line.substr(0, line.find(':'));
  }
  for (const pb::ValueInfoProto& info : model.graph().value_info()) {
    for (const std::string& name :
         quoted_in(metadata(info, of_value, "pkg.onnxscript.optimizer.folded_from"))) {
      if (origins_.contains(name) && origin(info.name()) != Origin::parameter)
        origins_[info.name()] = origins_[name];
    }
  }
}

PyTorchNotes::Origin PyTorchNotes::origin(const std::string& initializer) const {
  if (const auto found = origins_.find(initializer); found != origins_.end()) return found->second;
  const bool is_invented = origins_.empty() ? initializer.find("Constant") != std::string::npos
                                            : initializer.find('.') == std::string::npos;
  return is_invented ? Origin::invented : Origin::unknown;
}

void PyTorchNotes::separate_equal_parameters(Graph& graph) const {
  if (model_.producer_name() != "pytorch") return;
  if (!origins_.empty()) return separate_by_module(graph);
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

// The newer one merges only small ones, and says which module each node came from.
void PyTorchNotes::separate_by_module(Graph& graph) const {
  constexpr int64_t most_merged = 1024;
  std::map<std::string, int> by_name;
  for (int i = 0; i < std::ssize(graph.sources); ++i) by_name[graph.sources[i].name] = i;
  std::map<std::pair<int, std::string>, int> copies;
  std::set<int> owned;
  for (Node& node : graph.nodes) {
    const pb::NodeProto& proto = model_.graph().node(node.number);
    const auto scopes = quoted_in(metadata(proto, of_node, "pkg.torch.onnx.name_scopes"));
    const std::string call = metadata(proto, of_node, "pkg.torch.onnx.fx_node");
    if (scopes.size() < 3) continue;
    const std::string& module = scopes[scopes.size() - 2];
    for (int& input : node.inputs) {
      if (input == absent || graph.sources[input].kind != Source::Kind::initializer) continue;
      Source twin = graph.sources[input];
      if (!is_floating(twin.dtype) || twin.value.stored.numel() > most_merged ||
          twin.name.find('.') == std::string::npos) {
        continue;
      }
      const auto alias = aliases_.find(twin.name);
      const bool is_named =
          alias != aliases_.end() && (call.find(alias->second + ',') != std::string::npos ||
                                      call.find(alias->second + ')') != std::string::npos);
      const auto [copy, is_new] = copies.try_emplace({input, module}, input);
      if (is_new && !owned.insert(input).second && !is_named) {
        twin.name = module + twin.name.substr(twin.name.rfind('.'));
        copy->second = static_cast<int>(graph.sources.size());
        while (!by_name.emplace(twin.name, copy->second).second) twin.name += '_';
        graph.sources.push_back(std::move(twin));
      }
      input = copy->second;
    }
  }
}

}  // namespace spool::importing
