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
    const auto [found, is_new] = indices_.try_emplace(
        {&Access::storage(x), Access::offset(x), {x.shape().begin(), x.shape().end()}},
        static_cast<int>(trace_.values.size()));
    if (is_new) trace_.values.push_back({x, Access::is_ready(x)});
    return found->second;
  }

  void add_step(Trace::Step step, Inputs inputs, Inputs outputs, bool replaces) {
    std::string parameter;
    for (const Tensor& x : inputs) {
      step.inputs.push_back(index_of(x));
      if (parameter.empty()) parameter = trace_.values[step.inputs.back()].parameter;
    }
    for (const Tensor& y : outputs) {
      const auto known_before = std::ssize(trace_.values);
      const int index = index_of(y);
      // A view may be just what an earlier step gave.
      if (index >= known_before || (replaces && std::ranges::count(step.inputs, index) == 0)) {
        Trace::Value& value = trace_.values[index];
        value.step = static_cast<int>(trace_.steps.size());
        value.output = static_cast<int>(step.outputs.size());
        if (value.is_known) value.parameter = parameter;
      }
      step.outputs.push_back(index);
    }
    trace_.steps.push_back(std::move(step));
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
    // Masks for a large batch could fill the memory.
    constexpr int64_t most_growth = 16 << 20;
    int64_t growth = 0;
    for (const TensorSpec& spec : specs) growth += detail::byte_size(spec);
    for (const Tensor& x : inputs) growth -= detail::byte_size(x.spec());
    if (growth <= most_growth && std::ranges::all_of(inputs, Access::is_ready)) {
      Forward call = detail::ForwardAccess::make(type, inputs, specs, outputs, 0);
      detail::ForwardAccess::run(op, call);
    } else {
      std::ranges::transform(specs, outputs.begin(),
                             [&](const auto& spec) { return unknown(spec); });
    }
    add_step({type.name, type.is_built_in(), {type, op}, {}}, inputs, outputs, false);
    return true;
  }

  void observe(const detail::OpCall& /*call*/, detail::FunctionRef<void()> run) override { run(); }

  void observe_whole(const detail::CompositeCall& call) override {
    add_step({call.name, true, call.attributes, {}}, call.inputs, {&call.output, 1}, true);
  }

  void observe_parameter(const std::string& name, const Tensor& value) override {
    trace_.values[index_of(value)].parameter = name;
  }

  Trace trace_;
  std::map<std::tuple<const void*, int64_t, std::vector<int64_t>>, int> indices_;
  std::shared_ptr<detail::PendingWork> never_ = std::make_shared<NeverComputed>();
};

}  // namespace

Trace trace(const Function& f, const std::vector<TensorSpec>& inputs) {
  const detail::OpsAtOnce at_once("a function was traced");
  Tracer tracer;
  const detail::ScopedValue queue(detail::this_thread().queue, &tracer);
  return tracer.run(f, inputs);
}

}  // namespace spool::graph
