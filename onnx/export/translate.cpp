// Walks the traces together: back from the outputs to pair their values, and then forward to write.
#include <cstring>
#include <ranges>

#include "core/tensor_access.h"
#include "onnx/export/rule.h"

namespace spool::exporting {
namespace {

using graph::Trace;

const Rules& all_rules() {
  static const Rules rules = [] {
    Rules all;
    for (Rules family : {arranging_rules(), elementwise_rules(), layer_rules(), window_rules()})
      all.merge(family);
    return all;
  }();
  return rules;
}

bool have_same_bytes(const Tensor& a, const Tensor& b) {
  if (a.spec() != b.spec()) return false;
  using detail::TensorAccess;
  if (a.numel() == 0 || TensorAccess::data(a) == TensorAccess::data(b)) return true;
  return std::memcmp(TensorAccess::data(to(a, Device::cpu())),
                     TensorAccess::data(to(b, Device::cpu())), detail::byte_size(a.spec())) == 0;
}

class Translator {
 public:
  Translator(const std::vector<Trace>& traces, const Size& batch)
      : traces_(traces), first_(traces[0]), batch_(batch), out_(batch) {}

  pb::ModelProto run(const std::vector<Name>& input_names, const std::vector<Name>& output_names) {
    for (const auto& names : {input_names, output_names}) {
      for (const Name& name : names) out_.reserve(name);
    }
    const std::vector<Twins> outputs = twins([&](std::size_t t) { return traces_[t].outputs; });
    for (const Twins& output : outputs) need(output);
    pair_steps();
    for (int i = 0; i < std::ssize(input_names); ++i) {
      const Twins input(traces_.size(), i);
      Symbol x = form_of(input);
      x.name = input_names[i];
      symbols_[input] = out_.add_input(x, wanted_order(i));
    }
    for (const auto& [index, steps] : steps_) write(steps);
    for (std::size_t i = 0; i < outputs.size(); ++i)
      out_.add_output(output_names[i], symbol(outputs[i]));
    return out_.finish();
  }

 private:
  /// A value's or a step's index in each trace.
  using Twins = std::vector<int>;

  const Trace::Value& value(const Twins& twins, std::size_t trace) const {
    return traces_[trace].values[twins[trace]];
  }

  template <class ListIn>
  std::vector<Twins> twins(const ListIn& list_in) const {
    std::vector<Twins> all(list_in(0).size());
    for (std::size_t t = 0; t < traces_.size(); ++t) {
      const std::vector<int> list = list_in(t);
      if (list.size() != all.size()) throw BatchNotFree("the number of tensors changes with it");
      for (std::size_t i = 0; i < list.size(); ++i) all[i].push_back(list[i]);
    }
    return all;
  }

  std::vector<Twins> twins_of(const Twins& steps, std::vector<int> Trace::Step::* list) const {
    return twins([&](std::size_t t) { return traces_[t].steps[steps[t]].*list; });
  }

  Symbol form_of(const Twins& twins) const {
    const Tensor& first = value(twins, 0).tensor;
    std::vector<std::vector<int64_t>> dims(first.rank());
    for (std::size_t t = 0; t < traces_.size(); ++t) {
      const Tensor& x = value(twins, t).tensor;
      if (x.rank() != first.rank() || x.dtype() != first.dtype())
        throw BatchNotFree("the rank or the dtype of a tensor changes with it");
      for (int axis = 0; axis < x.rank(); ++axis) dims[axis].push_back(x.dim(axis));
    }
    return {{}, plain_order(first.rank()), Sizes(dims.begin(), dims.end()), first.dtype()};
  }

  template <class Test>
  bool in_every_trace(const Test& test) const {
    return std::ranges::all_of(std::views::iota(std::size_t{0}, traces_.size()), test);
  }

  /// The slope and the base of a few known numbers that grow in step with the batch size.
  std::optional<std::array<Tensor, 2>> line_through(const Twins& twins) const {
    const Tensor& first = value(twins, 0).tensor;
    const auto is_alike = [&](std::size_t t) {
      return value(twins, t).is_known && value(twins, t).tensor.spec() == first.spec();
    };
    if (first.numel() > max_rank || first.dtype() == DType::boolean || !in_every_trace(is_alike))
      return {};
    const auto in = [&](std::size_t t) { return cast(value(twins, t).tensor, DType::f64); };
    const Tensor slope = (in(0) - in(1)) / (batch_.in(0) - batch_.in(1));
    const Tensor base = in(1) - slope * batch_.in(1);
    const bool fits = in_every_trace([&](std::size_t t) {
      return all(abs(slope * batch_.in(t) + base - in(t)) <= abs(in(t)) * 1e-6).item<bool>();
    });
    return fits ? std::optional(std::array{slope, base}) : std::nullopt;
  }

  void need(const Twins& twins) {
    if (!needed_.insert(twins).second) return;
    const Trace::Value& first = value(twins, 0);
    const auto is_same = [&](std::size_t t) {
      return value(twins, t).is_known && have_same_bytes(first.tensor, value(twins, t).tensor);
    };
    if (first.is_known && in_every_trace(is_same)) {
      is_fixed_.insert(twins);
      // What is computed from parameters stays computed, so that they are in the file as they are.
      const auto is_computed = [&](std::size_t t) {
        const int step = value(twins, t).step;
        return all_rules().contains(name_of(t, step)) && name_of(t, step) == name_of(0, first.step);
      };
      if (!first.is_from_parameter || !first.parameter.empty() || !in_every_trace(is_computed) ||
          first.tensor.numel() == 0) {
        symbols_[twins] = Symbol::of(first.tensor, {first.parameter, first.kind});
        return;
      }
    } else if (line_through(twins) || product_of(form_of(twins).dims) == 0) {
      return;
    }
    Twins steps;
    for (std::size_t t = 0; t < traces_.size(); ++t) {
      const Trace::Value& own = value(twins, t);
      if (own.step == Trace::no_step && own.is_known) {
        throw BatchNotFree(fmt::format(
            "a tensor {} that the function makes on the host changes with it, or from call to call",
            first.tensor.spec()));
      }
      if (own.output != first.output || name_of(t, own.step) != name_of(0, first.step)) {
        throw BatchNotFree(
            fmt::format("for a batch of {} the function has {}, and for {} it has {}", batch_.in(0),
                        name_of(0, first.step), batch_.in(t), name_of(t, own.step)));
      }
      steps.push_back(own.step);
    }
    if (first.step != Trace::no_step &&
        steps_.try_emplace(first.step, steps).first->second != steps)
      throw BatchNotFree("the function's ops change with it");
  }

  std::string name_of(std::size_t trace, int step) const {
    if (step == Trace::no_step) return "an input";
    const Trace::Step& op = traces_[trace].steps[step];
    return op.is_built_in ? op.name : "your op " + op.name;
  }

  AxisOrder wanted_order(int index) const {
    const auto found = wanted_.find(index);
    return found != wanted_.end() ? found->second : plain_order(first_.values[index].tensor.rank());
  }

  /// Passes a window op's wish for channels-first images back to where they come from.
  void pass_wish_back(const Trace::Step& step) {
    const int rank = first_.values[step.outputs[0]].tensor.rank();
    AxisOrder order = wanted_order(step.outputs[0]);
    const bool has_windows =
        !step.attributes["dilation"].empty() || !step.attributes["channel_major"].empty();
    if (has_windows && rank > 2) order = channels_first(rank);
    if (order == plain_order(rank) || step.name == "reshape" || step.name == "transpose" ||
        step.name == "mix_planes" || step.name == "matmul") {
      return;
    }
    for (const int input : step.inputs) {
      if (first_.values[input].tensor.rank() == rank) wanted_.try_emplace(input, order);
      if (has_windows) return;
    }
  }

  void pair_steps() {
    std::set<std::string> lacking;
    // A step's inputs come from earlier steps, which join the map as this goes.
    for (auto next = steps_.end(); next != steps_.begin();) {
      const auto& [index, steps] = *--next;
      if (!all_rules().contains(name_of(0, index))) lacking.insert(name_of(0, index));
      pass_wish_back(first_.steps[index]);
      for (const Twins& input : twins_of(steps, &Trace::Step::inputs)) need(input);
    }
    std::string list;
    for (const std::string& name : lacking) list += (list.empty() ? "" : ", ") + name;
    if (!list.empty()) detail::fail("save_onnx", "ONNX has no equivalent of {}", list);
  }

  const Symbol& symbol(const Twins& twins) {
    const auto [found, is_new] = symbols_.try_emplace(twins);
    Symbol& x = found->second;
    if (!is_new && (!x.is_constant() || x.known.defined())) return x;
    x = form_of(twins);
    if (product_of(x.dims) == 0) {
      x.name = out_.node("Expand", {out_.number(0, x.dtype), out_.sizes(x.dims)});
    } else if (const auto line = line_through(twins)) {
      const Name exact = out_.linear_in_batch((*line)[0], (*line)[1]);
      x.name = out_.cast(is_floating(x.dtype) ? exact : out_.node("Round", {exact}), x.dtype);
    } else {
      detail::fail("save_onnx", "ONNX has no equivalent of output {} of {}", value(twins, 0).output,
                   name_of(0, value(twins, 0).step));
    }
    return x;
  }

  void write(const Twins& steps) {
    const Trace::Step& first = first_.steps[steps[0]];
    Step step = {out_, first.name, {}, {}, {}, wanted_order(first.outputs[0])};
    for (std::size_t t = 0; t < traces_.size(); ++t)
      step.attributes.push_back(&traces_[t].steps[steps[t]].attributes);
    for (const Twins& input : twins_of(steps, &Trace::Step::inputs))
      step.inputs.push_back(symbol(input));
    const std::vector<Twins> outputs = twins_of(steps, &Trace::Step::outputs);
    for (const Twins& output : outputs) step.outputs.push_back(form_of(output));
    all_rules().at(first.name)(step);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      Symbol& y = step.outputs[i];
      if (is_fixed_.contains(outputs[i]) && !y.is_constant())
        y.known = transpose(value(outputs[i], 0).tensor, y.order);
      symbols_.try_emplace(outputs[i], y);
    }
  }

  const std::vector<Trace>& traces_;
  const Trace& first_;
  Size batch_;
  Writer out_;
  std::set<Twins> needed_;
  std::set<Twins> is_fixed_;
  std::map<Twins, Symbol> symbols_;
  /// These are by the index in the first trace.
  std::map<int, Twins> steps_;
  std::map<int, AxisOrder> wanted_;
};

}  // namespace

pb::ModelProto translate(const std::vector<Trace>& traces, const Size& batch,
                         const SaveOnnxOptions& options, std::size_t input_count) {
  const auto names = [](const std::string& stem, std::vector<Name> given, std::size_t count) {
    if (!given.empty() && given.size() != count)
      detail::fail("save_onnx", "there are {} {}_names for {} {}s", given.size(), stem, count,
                   stem);
    while (given.size() < count)
      given.push_back(count == 1 ? stem : fmt::format("{}_{}", stem, given.size()));
    return given;
  };
  if (traces[0].outputs.empty()) detail::fail("save_onnx", "the function gives no tensor");
  return Translator(traces, batch)
      .run(names("input", options.input_names, input_count),
           names("output", options.output_names, traces[0].outputs.size()));
}

}  // namespace spool::exporting
