#include "graph/record/trace.h"

#include <spool/tape.h>

#include <algorithm>

#include "autograd/op/dispatch.h"
#include "core/fail.h"
#include "core/tensor_access.h"
#include "devices/backend.h"

namespace spool::graph {
namespace {

/// What a tensor without elements waits for.
struct NeverComputed final : detail::PendingWork {
  void finish(std::string_view /*cause*/) override {
    throw Untraceable("trace",
                      "the function reads a value that depends on its inputs, as item, values, "
                      "to_vector and Parameter::assign do; choose with `where`, or return it");
  }
  void make_room(int64_t /*bytes*/) override {}
};

// It is an observer too, so `compile` gives way to it.
class Tracer final : public detail::OpQueue, detail::OpObserver {
 public:
  explicit Tracer(int64_t most_growth) : most_growth_(most_growth) {}

  Trace run(const Function& f, const std::vector<TensorSpec>& specs) {
    std::vector<Tensor> inputs;
    for (const TensorSpec& spec : specs) {
      inputs.push_back(unknown(spec));
      trace_.values[index_of(inputs.back())].output = static_cast<int>(inputs.size()) - 1;
    }
    for (const Tensor& y : without_recording([&] { return f(inputs); }))
      trace_.outputs.push_back(index_of(y));
    return std::move(trace_);
  }

 private:
  using Access = detail::TensorAccess;

  Tensor unknown(const TensorSpec& spec) const {
    Tensor x =
        Access::without_memory(spec.shape, spec.dtype, kernels::backend(spec.device).memory());
    Access::storage(x).readiness = detail::Readiness::pending;
    Access::storage(x).keeper = never_;
    return x;
  }

  /// The trace keeps each tensor, so no other takes its place in memory or overwrites it.
  int index_of(const Tensor& x) {
    // Two parameters may share their elements.
    const uint64_t id = Access::stamp(x) == detail::parameter_stamp ? Access::id(x) : 0;
    const auto [found, is_new] = indices_.try_emplace(
        {&Access::storage(x), id, Access::offset(x), {x.shape().begin(), x.shape().end()}},
        static_cast<int>(trace_.values.size()));
    if (is_new) trace_.values.push_back({x, Access::is_ready(x)});
    return found->second;
  }

  /// A composite's output is its last part's too, but may also be just one of its inputs.
  void add_step(Trace::Step step, Inputs inputs, Inputs outputs) {
    bool is_from_parameter = false;
    for (const Tensor& x : inputs) {
      step.inputs.push_back(index_of(x));
      is_from_parameter |= trace_.values[step.inputs.back()].is_from_parameter;
    }
    for (const Tensor& y : outputs) {
      const int index = index_of(y);
      if (std::ranges::count(step.inputs, index) > 0) return;
      Trace::Value& value = trace_.values[index];
      value.step = static_cast<int>(trace_.steps.size());
      value.output = static_cast<int>(step.outputs.size());
      value.is_from_parameter = is_from_parameter;
      step.outputs.push_back(index);
    }
    trace_.steps.push_back(std::move(step));
  }

  /// A view gets a storage of its own, so that it is a new value even if nothing has changed.
  static Tensor set_apart(const Tensor& y) {
    if (Access::is_sole_owner(y)) return y;
    return Access::borrow(Access::data(y), y.shape(), y.dtype(), Access::memory(y),
                          std::make_shared<Tensor>(y));
  }

  bool accept(const detail::OpType& type, const void* op, Inputs inputs,
              std::span<const TensorSpec> specs, std::span<Tensor> outputs) override {
    // These two only give views of what their parts gave.
    const std::string_view name = type.name;
    if (!type.forward && (name == "custom_gradient" || name == "recompute")) return false;
    if (type.is_built_in() &&
        (name == "random" || name == "running_moments" || name == "optimizer_step")) {
      throw Untraceable("trace", fmt::format("the function runs the op {}, which changes from call "
                                             "to call; is a model not in Mode::eval?",
                                             name));
    }
    int64_t growth = 0;
    for (const TensorSpec& spec : specs) growth += detail::byte_size(spec);
    for (const Tensor& x : inputs) growth -= detail::byte_size(x.spec());
    if (growth <= most_growth_ && std::ranges::all_of(inputs, Access::is_ready)) {
      Forward call = detail::ForwardAccess::make(type, inputs, specs, outputs, 0);
      detail::ForwardAccess::run(op, call);
      for (Tensor& y : outputs) y = set_apart(y);
    } else {
      std::ranges::transform(specs, outputs.begin(),
                             [&](const auto& spec) { return unknown(spec); });
    }
    add_step({type.name, type.is_built_in(), {type, op}, {}}, inputs, outputs);
    return true;
  }

  void observe(const detail::OpCall& /*call*/, detail::FunctionRef<void()> run) override { run(); }

  void observe_whole(const detail::CompositeCall& call) override {
    add_step({call.name, true, call.attributes, {}}, call.inputs, {&call.output, 1});
  }

  void observe_parameter(const std::string& name, detail::ParameterKind kind,
                         const Tensor& x) override {
    Trace::Value& value = trace_.values[index_of(x)];
    value.parameter = name;
    value.kind = kind;
    value.is_from_parameter = true;
  }

  int64_t most_growth_;
  Trace trace_;
  std::map<std::tuple<const void*, uint64_t, int64_t, std::vector<int64_t>>, int> indices_;
  std::shared_ptr<detail::PendingWork> never_ = std::make_shared<NeverComputed>();
};

}  // namespace

Trace trace(const Function& f, const std::vector<TensorSpec>& inputs, int64_t most_growth) {
  const detail::OpsAtOnce at_once("a function was traced");
  Tracer tracer(most_growth);
  const detail::ScopedValue queue(detail::this_thread().queue, &tracer);
  return tracer.run(f, inputs);
}

}  // namespace spool::graph
