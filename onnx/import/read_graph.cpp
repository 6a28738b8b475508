// From the file's graph to Spool's: names become indices, and nodes are ordered, pruned and
// checked.
#include <algorithm>
#include <queue>
#include <ranges>
#include <unordered_map>

#include "io/disk/input.h"
#include "onnx/import/model_file.h"
#include "onnx/operators/operator.h"

namespace spool::importing {
namespace {

using detail::fail;
using detail::in_quotes;
using Kind = Source::Kind;

constexpr int64_t newest_opset = 29;

bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

std::string type_name(int64_t number) {
  const bool is_named = number <= INT32_MAX && number >= 0 &&
                        pb::TensorProto::DataType_IsValid(static_cast<int>(number));
  return is_named ? pb::TensorProto::DataType_Name(static_cast<pb::TensorProto::DataType>(number))
                  : fmt::format("number {}", number);
}

class GraphReader {
 public:
  GraphReader(ModelFile& file, Graph& graph)
      : file_(file), proto_(*file.model.mutable_graph()), graph_(graph) {}

  void read(const LoadOnnxOptions& options) {
    read_opset();
    define_values();
    link_nodes();
    sort_nodes();
    if (options.without_head && !options.outputs.empty())
      fail(graph_.subject, "give .outputs or .without_head, but not both");
    choose_outputs(options.without_head ? std::vector{input_of_head()} : options.outputs);
    index_splits_directly();
    prune();
    for (Node& node : graph_.nodes) read_node(node);
    std::erase_if(graph_.nodes, [](const Node& node) { return node.op == "Constant"; });
    for (auto& [value, proto] : initializers_) {
      Source& source = graph_.sources[value];
      source.note = proto->doc_string();
      if (is_needed_[value]) set_value(source, read_tensor(*proto, source.name));
    }
    refuse_unsupported();
  }

 private:
  void read_opset() {
    for (const auto& opset : file_.model.opset_import()) {
      if (is_standard(opset.domain())) graph_.opset = opset.version();
    }
    if (graph_.opset > newest_opset) {
      fail(graph_.subject, "it has opset {}, and the newest that Spool knows is {}", graph_.opset,
           newest_opset);
    }
  }

  int define(const std::string& name, Kind kind) {
    const auto value = static_cast<int>(graph_.sources.size());
    if (!values_.emplace(name, value).second)
      fail(graph_.subject, "it is damaged: the value {} is defined twice", in_quotes(name));
    graph_.sources.push_back({name, kind});
    return value;
  }

  void define_values() {
    for (pb::TensorProto& proto : *proto_.mutable_initializer())
      initializers_.emplace_back(define(proto.name(), Kind::initializer), &proto);
    for (const auto& sparse : proto_.sparse_initializer()) {
      define(sparse.values().name(), Kind::computed);
      unsupported_["sparse initialisers"].push_back(sparse.values().name());
    }
    for (const pb::ValueInfoProto& input : proto_.input()) {
      // Old files list their weights as inputs too.
      const auto found = values_.find(input.name());
      if (found == values_.end() || graph_.sources[found->second].kind != Kind::initializer)
        graph_.inputs.push_back(port(input, define(input.name(), Kind::input)));
    }
    for (const pb::NodeProto& proto : proto_.node()) {
      Node& node = graph_.nodes.emplace_back();
      node.number = static_cast<int>(graph_.nodes.size()) - 1;
      node.op =
          is_standard(proto.domain()) ? proto.op_type() : proto.domain() + '.' + proto.op_type();
      node.name = proto.name().empty() && proto.output_size() > 0 ? proto.output(0) : proto.name();
      for (const std::string& name : proto.output())
        node.outputs.push_back(name.empty() ? absent : define(name, Kind::computed));
    }
  }

  void link_nodes() {
    for (Node& node : graph_.nodes) {
      for (const std::string& name : proto_.node(node.number).input()) {
        if (!name.empty() && !values_.contains(name)) {
          fail(graph_.subject, "it is damaged: node {} reads {}, which nothing defines",
               in_quotes(node.name), in_quotes(name));
        }
        node.inputs.push_back(name.empty() ? absent : values_[name]);
      }
    }
  }

  Port port(const pb::ValueInfoProto& info, int value) {
    Port port{{info.name()}, value};
    const pb::TypeProto::Tensor& type = info.type().tensor_type();
    if (info.type().value_case() != pb::TypeProto::VALUE_NOT_SET && !info.type().has_tensor_type())
      unsupported_["sequences, maps and optional values"].push_back(info.name());
    if (type.elem_type() != 0) port.dtype = known_dtype(type.elem_type(), info.name());
    if (type.shape().dim_size() > max_rank) {
      unsupported_["more than 8 dims"].push_back(info.name());
    } else if (type.has_shape()) {
      Ints& dims = port.dims.emplace();
      for (const auto& dim : type.shape().dim())
        dims.push_back(dim.has_dim_value() ? std::max<int64_t>(dim.dim_value(), -1) : -1);
    }
    return port;
  }

  /// Goes back from the first output, along values that depend on the model's inputs.
  std::string input_of_head() {
    std::vector<bool> is_data(graph_.sources.size());
    for (const Port& input : graph_.inputs) is_data[input.value] = true;
    const auto first_data = [&](const Node& node) {
      auto data =
          present(node.inputs) | std::views::filter([&](int value) { return is_data[value]; });
      return data.empty() || node.op == "Shape" ? absent : data.front();
    };
    for (const Node& node : graph_.nodes) {
      for (const int output : present(node.outputs)) is_data[output] = first_data(node) != absent;
    }
    const auto found = values_.find(proto_.output().empty() ? "" : proto_.output(0).name());
    int value = found == values_.end() ? absent : found->second;
    for (const Node& node : std::views::reverse(graph_.nodes)) {
      if (value == absent || std::ranges::count(node.outputs, value) == 0) continue;
      value = first_data(node);
      if (value != absent && (node.op == "Gemm" || node.op == "MatMul" || node.op == "Conv"))
        return graph_.sources[value].name;
    }
    fail(graph_.subject, "no Gemm, MatMul or Conv leads to its output; choose .outputs instead");
  }

  void choose_outputs(const std::vector<std::string>& chosen) {
    std::vector<std::string> names = chosen;
    std::unordered_map<std::string, const pb::ValueInfoProto*> declared;
    for (const auto& info : proto_.value_info()) declared[info.name()] = &info;
    for (const auto& info : proto_.output()) {
      declared[info.name()] = &info;
      if (chosen.empty()) names.push_back(info.name());
    }
    if (names.empty()) fail(graph_.subject, "it is damaged: it has no output");
    for (const std::string& name : names) {
      if (!values_.contains(name)) {
        fail(graph_.subject, "it has no value {} to give as an output{}", in_quotes(name),
             chosen.empty() ? "" : "; the whole model's summary() lists the names");
      }
      graph_.outputs.push_back(declared.contains(name) ? port(*declared[name], values_[name])
                                                       : Port{{name}, values_[name]});
    }
  }

  /// Keeps the file's order wherever that works.
  void sort_nodes() {
    std::vector<std::vector<int>> readers(graph_.sources.size());
    std::vector<bool> is_made(graph_.sources.size());
    std::vector<int> waits_for(graph_.nodes.size());
    std::priority_queue<int, std::vector<int>, std::greater<>> ready;
    for (const Node& node : graph_.nodes) {
      for (const int output : present(node.outputs)) is_made[output] = true;
    }
    for (const Node& node : graph_.nodes) {
      for (const int input : present(node.inputs)) {
        readers[input].push_back(node.number);
        waits_for[node.number] += is_made[input] ? 1 : 0;
      }
      if (waits_for[node.number] == 0) ready.push(node.number);
    }
    std::vector<Node> sorted;
    while (!ready.empty()) {
      sorted.push_back(std::move(graph_.nodes[ready.top()]));
      ready.pop();
      for (const int output : present(sorted.back().outputs)) {
        for (const int reader : readers[output]) {
          if (--waits_for[reader] == 0) ready.push(reader);
        }
      }
    }
    if (sorted.size() < graph_.nodes.size()) {
      const auto stuck = std::ranges::find_if(waits_for, [](int count) { return count > 0; });
      fail(graph_.subject, "its nodes form a cycle, which node {} waits for",
           in_quotes(graph_.nodes[stuck - waits_for.begin()].name));
    }
    graph_.nodes = std::move(sorted);
  }

  /// Spool has no sequences, and needs none for these.
  void index_splits_directly() {
    std::unordered_map<int, const Node*> splits;
    for (Node& node : graph_.nodes) {
      if (node.op == "SplitToSequence" && node.outputs.size() == 1 && node.inputs.size() <= 2)
        splits[node.outputs[0]] = &node;
      if (node.op != "SequenceAt" || node.inputs.size() != 2 || !splits.contains(node.inputs[0]))
        continue;
      const Node& split = *splits[node.inputs[0]];
      std::vector<int> inputs = split.inputs;
      inputs.resize(2, absent);
      node = {node.name,    "SequenceAt(SplitToSequence)",
              nullptr,      {inputs[0], inputs[1], node.inputs[1]},
              node.outputs, {},
              split.number};
    }
  }

  void prune() {
    is_needed_.resize(graph_.sources.size());
    for (const Port& output : graph_.outputs) is_needed_[output.value] = true;
    for (Node& node : std::views::reverse(graph_.nodes)) {
      for (int& output : node.outputs) {
        if (output != absent && !is_needed_[output]) output = absent;
      }
      if (present(node.outputs).empty()) continue;
      for (const int input : present(node.inputs)) is_needed_[input] = true;
    }
    std::erase_if(graph_.nodes, [](const Node& node) { return present(node.outputs).empty(); });
  }

  std::optional<DType> known_dtype(int64_t number, const std::string& name) {
    if (has_dtype(number)) return dtype_numbered(number);
    unsupported_["the dtype " + type_name(number)].push_back(name);
    return {};
  }

  /// Undefined if its dtype is not supported.
  Tensor read_tensor(pb::TensorProto& proto, const std::string& name) {
    return known_dtype(proto.data_type(), name) ? file_.take_tensor(proto, name) : Tensor();
  }

  Tensor working(Tensor x) const {
    const DType dtype = graph_.working(x.dtype());
    return dtype == x.dtype() ? x : cast(std::move(x), dtype);
  }

  void set_value(Source& source, Tensor x) const {
    if (!x.defined()) return;
    source.value = working(std::move(x));
    source.value.is_constant = true;
    source.dtype = source.value.dtype();
  }

  void read_node(Node& node) {
    for (pb::AttributeProto& proto : *proto_.mutable_node(node.number)->mutable_attribute()) {
      Attribute& attribute = node.attributes[proto.name()];
      attribute = {{proto.ints().begin(), proto.ints().end()},
                   {proto.floats().begin(), proto.floats().end()},
                   {proto.strings().begin(), proto.strings().end()},
                   proto.has_t() ? read_tensor(*proto.mutable_t(), node.name) : Tensor()};
      if (attribute.tensor.defined()) attribute.tensor = working(std::move(attribute.tensor));
      // A writer may leave out a value of 0.
      if (proto.type() == pb::AttributeProto::INT || proto.has_i())
        attribute.integers = {proto.i()};
      if (proto.type() == pb::AttributeProto::FLOAT || proto.has_f()) attribute.reals = {proto.f()};
      if (proto.has_s()) attribute.texts = {proto.s()};
      if (proto.name() == "to" || proto.name() == "dtype") known_dtype(proto.i(), node.name);
    }
    if (node.op == "Constant") return read_constant(node);
    node.rule = std::isupper(static_cast<unsigned char>(node.op[0])) != 0 ? find_operator(node.op)
                                                                          : nullptr;
    std::string objection = node.rule ? objection_to(node, graph_.opset) : "";
    if (node.op == "Dropout" && node.inputs.size() > 2 && node.inputs[2] != absent &&
        graph_.sources[node.inputs[2]].kind == Kind::input) {
      objection = "whose training_mode is an input, not the call's Mode";
    }
    if (node.rule && objection.empty()) return;
    const std::string op = in_quotes(node.op);
    unsupported_[objection.empty() ? op : op + ' ' + objection].push_back(node.name);
  }

  void read_constant(const Node& node) {
    if (node.attributes.size() != 1 || node.outputs.size() != 1)
      fail(graph_.subject, "it is damaged: Constant {} needs one value", in_quotes(node.name));
    Source& source = graph_.sources[node.outputs[0]];
    source.kind = Kind::constant;
    const auto& [key, given] = *node.attributes.begin();
    if (key == "value" && !given.tensor.defined() && unsupported_.empty())
      fail(graph_.subject, "it is damaged: Constant {} has no tensor", in_quotes(node.name));
    if (key == "value") return set_value(source, given.tensor);
    if (key == "value_ints") return set_value(source, tensor(given.integers));
    if (key == "value_floats") return set_value(source, cast(tensor(given.reals), DType::f32));
    if (key == "value_int" && given.integers.size() == 1)
      return set_value(source, scalar(given.integers[0]));
    if (key == "value_float" && given.reals.size() == 1)
      return set_value(source, scalar(static_cast<float>(given.reals[0])));
    unsupported_["'Constant' with the attribute " + in_quotes(key)].push_back(node.name);
  }

  void refuse_unsupported() const {
    if (unsupported_.empty()) return;
    constexpr std::size_t most_names = 8;
    std::string list;
    for (const auto& [what, names] : unsupported_) {
      list += fmt::format("\n  {}, in {}", what, in_quotes(names[0]));
      for (std::size_t i = 1; i < std::min(names.size(), most_names); ++i)
        list += ", " + in_quotes(names[i]);
      if (names.size() > most_names) list += fmt::format(" and {} more", names.size() - most_names);
    }
    fail(graph_.subject, "it has what is not supported:{}", list);
  }

  ModelFile& file_;
  pb::GraphProto& proto_;
  Graph& graph_;
  std::unordered_map<std::string, int> values_;
  std::vector<std::pair<int, pb::TensorProto*>> initializers_;
  std::vector<bool> is_needed_;
  /// The nodes or values that have each.
  std::map<std::string, std::vector<std::string>> unsupported_;
};

}  // namespace

void read_graph(ModelFile& file, const LoadOnnxOptions& options, Graph& graph) {
  GraphReader(file, graph).read(options);
}

}  // namespace spool::importing
