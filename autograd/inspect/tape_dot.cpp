// Draws a tape for Graphviz.
#include <spool/tape.h>

#include "autograd/op/attributes.h"
#include "autograd/tape/recording.h"
#include "core/fail.h"

namespace spool {
namespace {

/// Keeps a user's name text within a quoted DOT label, where `\` and `&` start escapes.
std::string dot_escaped(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    switch (letter) {
      case '"': escaped += "\\\""; break;
      case '\\': escaped += "\\\\"; break;
      case '&': escaped += "&amp;"; break;
      case '\n': escaped += "\\n"; break;
      default: escaped += letter;
    }
  }
  return escaped;
}

}  // namespace

std::string Tape::to_dot() const {
  using detail::TensorAccess;
  if (!recording_->is_open())
    detail::fail("Tape::to_dot",
                 "the gradient has freed the nodes; draw the tape before taking it");
  std::string dot = "digraph tape {\n";
  std::vector<std::string> source(recording_->slot_count());
  const auto add_leaf = [&](uint64_t id, std::string_view label) {
    const int64_t slot = recording_->slot_of(id);
    if (!source[slot].empty()) return;
    source[slot] = fmt::format("leaf{}", slot);
    dot += fmt::format("  {} [label=\"{}\"];\n", source[slot], dot_escaped(label));
  };
  for (const auto& [parameter, id] : parameters_) add_leaf(id, parameter.name());
  for (const Tensor& watched : watched_) add_leaf(TensorAccess::id(watched), "watched");

  for (const detail::Node& node : recording_->nodes()) {
    const std::string name = fmt::format("op{}", &node - recording_->nodes().data());
    const std::string settings = detail::Attributes(*node.type, node.op).text();
    dot += fmt::format("  {} [shape=box, label=\"{}\"{}];\n", name, dot_escaped(node.type->name),
                       settings.empty() ? "" : ", tooltip=\"" + dot_escaped(settings) + '"');
    for (const auto& [value, slot] : node.inputs()) {
      if (slot == detail::no_slot || source[slot].empty()) continue;
      dot += fmt::format("  {} -> {} [label=\" {}\"];\n", source[slot], name,
                         TensorAccess::remembered_spec(value));
    }
    for (const detail::Edge& output : node.outputs()) {
      if (output.slot == detail::no_slot) continue;
      if (node.is_watch) {
        dot += fmt::format("  {} -> {};\n", name, source[output.slot]);
      } else {
        source[output.slot] = name;
      }
    }
  }
  return dot + "}\n";
}

}  // namespace spool
