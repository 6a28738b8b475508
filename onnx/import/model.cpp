// Calling a model: each node's rule runs in turn, on every call.
#include <fmt/format.h>

#include <algorithm>

#include "io/disk/input.h"
#include "onnx/operators/operator.h"

namespace spool {
namespace importing {
namespace {

std::string form_of(const OnnxPort& port) {
  return (port.dtype ? to_string(*port.dtype) : "") + (port.dims ? to_string(*port.dims) : "");
}

/// With an f64 store, as for checking gradients, every float is f64.
DType port_dtype(const Graph& graph, DType declared) {
  return is_floating(declared) && graph.store.dtype == DType::f64 ? DType::f64 : declared;
}

Value checked_input(const Graph& graph, const Port& port, const Tensor& x) {
  const auto refuse_it = [&](std::string_view hint) {
    detail::fail(graph.subject, "input {} is {}, but the model takes {}{}",
                 detail::in_quotes(port.name), x.spec(), form_of(port), hint);
  };
  if (port.dtype && x.dtype() != *port.dtype && x.dtype() != port_dtype(graph, *port.dtype))
    refuse_it("; cast it");
  const auto fits = [&](const Ints& dims, int first_axis) {
    return dims.size() == port.dims->size() &&
           std::equal(dims.begin() + first_axis, dims.end(), port.dims->begin() + first_axis,
                      [](int64_t given, int64_t wanted) { return wanted < 0 || given == wanted; });
  };
  if (port.dims && !fits(x.shape(), 0)) {
    const bool is_channels_last = x.rank() == 4 && fits(Value(x, channels_last(4)).dims(), 1);
    refuse_it(fits(x.shape(), std::min(x.rank(), 1)) ? "; export it with a free batch size"
              : is_channels_last                     ? "; it needs transpose(x, {0, 3, 1, 2})"
                                                     : ", where -1 is any size");
  }
  const auto has_entry = [](const Source& source) { return source.parameter.has_value(); };
  if (x.device() != graph.store.device && std::ranges::any_of(graph.sources, has_entry))
    refuse_it(fmt::format(" on {}; move it with to(x, device)", graph.store.device));
  const DType dtype = graph.working(x.dtype());
  return dtype == x.dtype() ? x : cast(x, dtype);
}

void run_node(Run& run, const Node& node) {
  Value first;
  Call call(run, node);
  try {
    first = node.rule->run(call);
  } catch (Error& error) {
    error.set_subject(fmt::format("{}: node {} ({})", run.graph.subject,
                                  detail::in_quotes(node.name),
                                  node.parts.empty() ? node.op : node.parts[0].op));
    throw;
  }
  if (first.stored.defined() || node.parts.empty()) {
    call.give(0, std::move(first));
  } else {
    for (const Node& part : node.parts) run_node(run, part);
    for (const Node& part : std::span(node.parts).first(node.parts.size() - 1))
      run.values[part.outputs[0]] = {};
  }
  for (const int value : node.last_uses) run.values[value] = {};
}

void describe(const Graph& graph, const Node& node, std::string& text) {
  for (const Node& part : node.parts) describe(graph, part, text);
  if (!node.parts.empty()) return;
  const auto names = [&](const std::vector<int>& values) {
    std::string list;
    for (const int value : present(values))
      list += (list.empty() ? "" : ", ") + detail::in_quotes(graph.sources[value].name);
    return list;
  };
  text += fmt::format("{} = {}({})\n", names(node.outputs), node.op, names(node.inputs));
}

}  // namespace
}  // namespace importing

std::vector<Tensor> OnnxModel::operator()(const std::vector<Tensor>& inputs, Mode mode) const {
  const importing::Graph& graph = *graph_;
  if (inputs.size() != graph.inputs.size()) {
    detail::fail(graph.subject, "it takes {} inputs, but was given {}; inputs() lists them",
                 graph.inputs.size(), inputs.size());
  }
  importing::Run run = {graph, mode, {}};
  run.values.reserve(graph.sources.size());
  for (const importing::Source& source : graph.sources) {
    Tensor& stored = run.values.emplace_back(source.value).stored;
    if (!source.parameter) continue;
    stored = source.parameter->value();
    if (stored.dtype() != source.dtype) stored = cast(stored, source.dtype);
  }
  for (std::size_t i = 0; i < inputs.size(); ++i)
    run.values[graph.inputs[i].value] = importing::checked_input(graph, graph.inputs[i], inputs[i]);
  for (const importing::Node& node : graph.nodes) importing::run_node(run, node);
  std::vector<Tensor> outputs;
  for (const importing::Port& port : graph.outputs) {
    Tensor& y = outputs.emplace_back(run.values[port.value].plain());
    if (port.dtype && detail::is_half_float(*port.dtype))
      y = cast(y, importing::port_dtype(graph, *port.dtype));
    if (!inputs.empty() && y.device() != inputs[0].device()) y = to(y, inputs[0].device());
  }
  return outputs;
}

Tensor OnnxModel::operator()(const Tensor& x, Mode mode) const {
  if (graph_->outputs.size() != 1) {
    detail::fail(graph_->subject,
                 "it has {} outputs; call it with a vector, or choose one with .outputs at loading",
                 graph_->outputs.size());
  }
  return std::move((*this)(std::vector{x}, mode)[0]);
}

std::vector<OnnxPort> OnnxModel::inputs() const {
  return {graph_->inputs.begin(), graph_->inputs.end()};
}

std::vector<OnnxPort> OnnxModel::outputs() const {
  return {graph_->outputs.begin(), graph_->outputs.end()};
}

std::string OnnxModel::summary() const {
  std::string text;
  const auto list = [&](const char* kind, const std::vector<importing::Port>& ports) {
    for (const OnnxPort& port : ports)
      text +=
          fmt::format("{} {} {}\n", kind, detail::in_quotes(port.name), importing::form_of(port));
  };
  list("input", graph_->inputs);
  for (const importing::Node& node : graph_->nodes) importing::describe(*graph_, node, text);
  list("output", graph_->outputs);
  return text;
}

}  // namespace spool
