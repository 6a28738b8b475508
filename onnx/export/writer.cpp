#include "onnx/export/writer.h"

#include <ranges>

#include "core/tensor_access.h"
#include "io/disk/input.h"
#include "io/text.h"
#include "onnx/shared/formula.h"

namespace spool::exporting {
namespace {

using detail::as_stored;
using detail::plain_order;
using detail::TensorAccess;

int64_t onnx_number(DType dtype) {
  return std::ranges::find(detail::onnx_dtypes, dtype, [](const auto& row) { return row.first; })
      ->second;
}

void write_tensor(pb::TensorProto& proto, const Tensor& x) {
  proto.set_data_type(static_cast<int>(onnx_number(x.dtype())));
  for (const int64_t dim : x.shape()) proto.add_dims(dim);
  std::string& bytes = *proto.mutable_raw_data();
  bytes.resize(detail::byte_size(x.spec()));
  const Tensor on_host = to(x, Device::cpu());
  std::copy_n(static_cast<const char*>(TensorAccess::data(on_host)), bytes.size(), bytes.data());
}

void write_setting(pb::AttributeProto& proto, const Setting& setting) {
  proto.set_name(setting.name);
  if (const auto* integer = std::get_if<int64_t>(&setting.value)) {
    proto.set_type(pb::AttributeProto::INT);
    proto.set_i(*integer);
  } else if (const auto* real = std::get_if<double>(&setting.value)) {
    proto.set_type(pb::AttributeProto::FLOAT);
    proto.set_f(static_cast<float>(*real));
  } else if (const auto* text = std::get_if<std::string>(&setting.value)) {
    proto.set_type(pb::AttributeProto::STRING);
    proto.set_s(*text);
  } else {
    proto.set_type(pb::AttributeProto::INTS);
    for (const int64_t value : std::get<Ints>(setting.value)) proto.add_ints(value);
  }
}

}  // namespace

Symbol Symbol::of(const Tensor& constant, const Entry& entry) {
  return {
      {},   plain_order(constant.rank()), sizes_of(constant.shape()), constant.dtype(), constant,
      entry};
}

Symbol Symbol::transposed(const Ints& permutation) const {
  return {name, detail::places_of(permutation, order), as_stored(dims, permutation), dtype, known,
          entry};
}

Tensor columns_in_order(const Sizes& dims, const AxisOrder& order) {
  Ints one_image = sample_of(dims);
  one_image[0] = 1;
  const Tensor columns = arange(Shape(one_image).numel(), {.dtype = DType::i64});
  return flatten(transpose(reshape(columns, one_image), order));
}

void Writer::reserve(const Name& name) {
  if (name.empty() || !detail::is_utf8(name) || !names_.insert(name).second) {
    detail::fail("save_onnx", "the name {} is empty, repeated or not UTF-8",
                 detail::in_quotes(detail::as_utf8(name)));
  }
}

Name Writer::unique(const std::string& stem) {
  Name name = stem;
  while (!names_.insert(name).second) name += fmt::format("_{}", names_.size());
  return name;
}

void Writer::declare(pb::ValueInfoProto& port, const Name& name, const Symbol& x) const {
  port.set_name(name);
  pb::TypeProto::Tensor& type = *port.mutable_type()->mutable_tensor_type();
  type.set_elem_type(static_cast<int>(onnx_number(x.dtype)));
  pb::TensorShapeProto& shape = *type.mutable_shape();
  for (const Size& size : x.dims) {
    pb::TensorShapeProto::Dimension& dim = *shape.add_dim();
    if (size.is_fixed()) {
      dim.set_dim_value(size.fixed());
    } else if (size == batch_) {
      dim.set_dim_param("batch");
    }
  }
}

Symbol Writer::add_input(const Symbol& x, const AxisOrder& wanted) {
  declare(*graph_.add_input(), x.name, x);
  const int64_t axis = std::ranges::find(x.dims, batch_) - x.dims.begin();
  if (batch_name_.empty() && axis < x.rank())
    batch_name_ = reshape(node("Shape", {x.name}, {{"start", axis}, {"end", axis + 1}}), {});
  return {in_order(x, wanted), wanted, x.dims, x.dtype};
}

void Writer::add_output(const Name& name, const Symbol& y) {
  declare(*graph_.add_output(), name, y);
  Name value = plain(y);
  if (!value.starts_with('/') || y.is_constant() || output_names_.contains(value) ||
      std::ranges::count(graph_.input(), value, &pb::ValueInfoProto::name) > 0) {
    value = node("Identity", {value});
  }
  output_names_[value] = name;
}

pb::ModelProto Writer::finish() {
  pb::ModelProto model;
  model.set_ir_version(9);
  model.set_producer_name("spool");
  model.add_opset_import()->set_version(20);
  pb::GraphProto& graph = *model.mutable_graph();
  graph.set_name("spool");
  graph.mutable_input()->Swap(graph_.mutable_input());
  graph.mutable_output()->Swap(graph_.mutable_output());
  std::set<Name> needed;
  for (const auto& [value, name] : output_names_) needed.insert(value);
  const auto is_needed = [&](const Name& name) { return needed.contains(name); };
  for (pb::NodeProto& node : std::views::reverse(*graph_.mutable_node())) {
    if (std::ranges::none_of(node.output(), is_needed)) continue;
    needed.insert(node.input().begin(), node.input().end());
    for (auto* names : {node.mutable_input(), node.mutable_output()}) {
      for (Name& name : *names) {
        if (output_names_.contains(name)) name = output_names_[name];
      }
    }
    graph.add_node()->Swap(&node);
  }
  std::reverse(graph.mutable_node()->pointer_begin(), graph.mutable_node()->pointer_end());
  for (pb::TensorProto& weights : *graph_.mutable_initializer()) {
    if (is_needed(weights.name())) graph.add_initializer()->Swap(&weights);
  }
  return model;
}

std::vector<Name> Writer::nodes(const char* op, const std::vector<Name>& inputs,
                                const std::vector<Setting>& settings, int outputs) {
  pb::NodeProto& node = *graph_.add_node();
  node.set_op_type(op);
  node.set_name(fmt::format("/{}_{}", op, graph_.node_size()));
  for (const Name& input : inputs) node.add_input(input);
  for (int i = 0; i < outputs; ++i) node.add_output(unique(node.name()));
  for (const Setting& setting : settings) write_setting(*node.add_attribute(), setting);
  return {node.output().begin(), node.output().end()};
}

Name Writer::formula(std::string_view text, const std::vector<Name>& operands, DType dtype) {
  const auto write = [&](const auto& self, const detail::Formula& part) -> Name {
    if (part.is_number()) return number(part.number(), dtype);
    if (part.arguments.empty()) return operands.at(part.head[0] - 'a');
    std::vector<Name> inputs;
    std::string key = part.head;
    for (const detail::Formula& argument : part.arguments)
      key += '\0' + inputs.emplace_back(self(self, argument));
    Name& name = written_[key];
    return name.empty() ? name = node(part.head.c_str(), inputs) : name;
  };
  return write(write, detail::Formula::parse(text));
}

Name Writer::cast(const Name& x, DType dtype) {
  return node("Cast", {x}, {{"to", onnx_number(dtype)}});
}

Name Writer::constant(const Tensor& x, const Entry& entry) {
  pb::TensorProto proto;
  write_tensor(proto, x);
  if (!entry.name.empty()) {
    proto.set_name(unique(entry.name));
    proto.set_doc_string(entry.kind == detail::ParameterKind::untrained ? detail::untrained_note
                                                                        : detail::trained_note);
    return (*graph_.add_initializer() = std::move(proto)).name();
  }
  constexpr int64_t most_compared = 64;
  Name alone;
  Name& name = x.numel() <= most_compared ? written_[proto.SerializeAsString()] : alone;
  if (!name.empty()) return name;
  name = node("Constant", {});
  pb::AttributeProto& value = *graph_.mutable_node()->rbegin()->add_attribute();
  value.set_name("value");
  value.set_type(pb::AttributeProto::TENSOR);
  *value.mutable_t() = std::move(proto);
  return name;
}

Name Writer::sizes(const Sizes& values) {
  std::vector<int64_t> slopes;
  std::vector<int64_t> bases;
  for (const Size& size : values) {
    slopes.push_back(size.is_fixed() ? 0
                                     : (size.in(0) - size.in(1)) / (batch_.in(0) - batch_.in(1)));
    const Size base = size - batch_ * slopes.back();
    if (!base.is_fixed()) throw BatchNotFree("a size does not grow in step with it");
    bases.push_back(base.fixed());
  }
  if (std::ranges::all_of(values, &Size::is_fixed)) return constant(tensor(bases));
  return linear_in_batch(tensor(slopes), tensor(bases));
}

Name Writer::linear_in_batch(const Tensor& slope, const Tensor& base) {
  const Name batch = slope.dtype() == DType::i64 ? batch_name_ : cast(batch_name_, slope.dtype());
  return formula("Add(Mul(a,b),c)", {batch, constant(slope), constant(base)}, slope.dtype());
}

Name Writer::in_order(const Symbol& x, const AxisOrder& order) {
  const Ints moves = detail::places_of(x.order, order);
  if (x.is_constant()) {
    // A parameter is written once, in the order of its first use, so tied weights stay tied.
    const std::string key = fmt::format("{}{}{}", TensorAccess::data(x.known), x.known.spec(),
                                        x.entry.name.empty() ? to_string(moves) : x.entry.name);
    Symbol& written = written_constants_[key];
    if (written.is_constant()) {
      written = {constant(transpose(x.known, moves), x.entry), moves, sizes_of(x.known.shape()),
                 x.dtype, x.known};
    }
    return in_order(written, moves);
  }
  if (order == x.order) return x.name;
  Name& name = written_[x.name + to_string(moves)];
  if (!name.empty()) return name;
  return name = detail::lie_alike(sample_of(x.dims), x.order, order)
                    ? reshape(x.name, as_stored(x.dims, order))
                    : node("Transpose", {x.name}, {{"perm", moves}});
}

Name Writer::aligned(const Symbol& x, const AxisOrder& order) {
  const int added = order.size() - x.rank();
  Name own = in_order(x, detail::without_axes(order, plain_order(added)));
  if (added == 0 || x.rank() == 0 || order == plain_order(order.size())) return own;
  Sizes dims = x.dims;
  dims.insert(dims.begin(), added, 1);
  return reshape(own, as_stored(dims, order));
}

Name Writer::reshape(const Name& x, const Sizes& dims) {
  Sizes wanted = dims;
  const bool is_empty = product_of(dims) == 0;
  if (!is_empty && std::ranges::count_if(dims, &Size::is_fixed) + 1 == std::ssize(dims))
    *std::ranges::find_if_not(wanted, &Size::is_fixed) = -1;
  if (!is_empty) return node("Reshape", {x, sizes(wanted)});
  return node("Reshape", {x, sizes(wanted)}, {{"allowzero", int64_t{1}}});
}

Symbol Writer::reshaped(const Symbol& x, const Sizes& dims) {
  if (dims == x.dims) return x;
  if (x.is_constant() && x.entry.name.empty())
    return Symbol::of(spool::reshape(x.values(), sample_of(dims)));
  const auto [before, after] =
      detail::orders_for_reshape(sample_of(x.dims), x.order, sample_of(dims));
  const bool stays = detail::lie_alike(sample_of(x.dims), x.order, before);
  Symbol y = {reshape(in_order(x, stays ? x.order : before), as_stored(dims, after)), after, dims,
              x.dtype};
  if (!stays && dims.size() == 2 && dims[0] == x.dims[0] && dims[1].is_fixed() && x.order[0] == 0) {
    y.easy_columns = columns_in_order(x.dims, x.order);
    y.with_columns = [this, x, y](const Tensor& columns) {
      const bool is_easy = all(equal(columns, y.easy_columns)).item<bool>();
      return is_easy ? reshape(in_order(x, x.order), y.dims) : picked(y, columns).name;
    };
  }
  return y;
}

Symbol Writer::picked(const Symbol& x, const Tensor& columns) {
  if (x.rank() == 0 || x.dims.back() == 1) return x;
  if (x.is_constant())
    return Symbol::of(take(x.values(), to(columns, x.known.device()), -1), x.entry.reordered());
  return {x.with_columns ? x.with_columns(columns)
                         : node("Gather", {plain(x), constant(columns)}, {{"axis", int64_t{-1}}}),
          plain_order(x.rank()), x.dims, x.dtype};
}

}  // namespace spool::exporting
