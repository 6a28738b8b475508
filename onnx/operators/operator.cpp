#include "onnx/operators/operator.h"

#include <algorithm>
#include <ranges>

#include "io/disk/input.h"

namespace spool::importing {
namespace {

std::vector<std::string_view> parts_of(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (const auto part : std::views::split(text, separator))
    parts.emplace_back(part.begin(), part.end());
  return parts;
}

std::string objection_to_attributes(const Node& node) {
  std::map<std::string_view, std::vector<std::string_view>> known;
  for (const std::string_view entry : parts_of(node.rule->attributes, ' ')) {
    const std::string_view name = entry.substr(0, entry.find_first_of("=!"));
    known[name] = parts_of(entry.substr(std::min(name.size() + 1, entry.size())), '|');
    if (entry.ends_with('!') && !node.attributes.contains(name))
      return fmt::format("without {}", name);
  }
  for (const auto& [name, attribute] : node.attributes) {
    const auto found = known.find(name);
    if (found == known.end()) return "with the attribute " + detail::in_quotes(name);
    if (found->second.empty()) continue;
    std::vector<std::string> given = attribute.texts;
    for (const int64_t value : attribute.integers) given.push_back(std::to_string(value));
    for (const std::string& value : given) {
      if (std::ranges::count(found->second, value) == 0)
        return fmt::format("with {} {}", name, detail::in_quotes(value));
    }
  }
  return {};
}

}  // namespace

Use Operator::use_of(int input) const {
  const std::string_view letters = inputs.substr(0, inputs.find('*'));
  return static_cast<Use>(std::toupper(letters[std::min<int64_t>(input, std::ssize(letters) - 1)]));
}

const Operator* find_operator(std::string_view name) {
  static const auto table = [] {
    std::map<std::string_view, Operator> all;
    for (const Operators& family :
         {arranging_operators(), attention_operators(), elementwise_operators(),
          indexing_operators(), norm_operators(), product_operators(), recurrent_operators(),
          reducing_operators(), resizing_operators(), window_operators()}) {
      for (const Operator& row : family) all.emplace(row.name, row);
    }
    return all;
  }();
  const auto found = table.find(name);
  return found == table.end() ? nullptr : &found->second;
}

std::string objection_to(const Node& node, int64_t opset) {
  // Their inputs meant something else then.
  if ((node.op == "Resize" && opset < 11) || (node.op == "PRelu" && opset < 7))
    return fmt::format("of opset {}", opset);
  const auto reaches = [&](const char* name, int64_t least) {
    return std::ranges::any_of(node.attribute(name).integers,
                               [&](int64_t x) { return x >= least; });
  };
  if (reaches("dilations", 2) && reaches("ceil_mode", 1) && reaches("count_include_pad", 1))
    return "with dilations, ceil_mode and count_include_pad, whose divisor runtimes disagree on";
  const std::vector<std::string>& activations = node.attribute("activations").texts;
  for (std::size_t i = 0; i < activations.size() && node.op != "RNN"; ++i) {
    if (activations[i] != (i % (node.op == "LSTM" ? 3 : 2) == 0 ? "Sigmoid" : "Tanh"))
      return "with other activations than the usual";
  }
  const std::string_view letters = node.rule->inputs;
  const bool repeats = letters.ends_with('*');
  if (node.inputs.size() > letters.size() && !repeats)
    return fmt::format("with {} inputs", node.inputs.size());
  for (std::size_t i = 0; i < std::max(letters.size(), node.inputs.size()); ++i) {
    const bool is_needed = i < node.inputs.size() && repeats;
    if ((is_needed || std::isupper(letters[i]) != 0) &&
        (i >= node.inputs.size() || node.inputs[i] == absent)) {
      return fmt::format("without input {}", i);
    }
  }
  for (int i = node.rule->most_outputs; i < std::ssize(node.outputs); ++i) {
    if (node.outputs[i] != absent) return fmt::format("with {} outputs", node.outputs.size());
  }
  return objection_to_attributes(node);
}

}  // namespace spool::importing
