// jvp. Each op's tangents are computed as soon as its outputs are, and live as long as those do.
#include <spool/transforms.h>

#include <exception>

#include "autograd/op/primitives.h"
#include "autograd/tape/sweep.h"
#include "autograd/transforms/custom_gradient_op.h"
#include "core/fail.h"
#include "devices/backend.h"

namespace spool {
namespace detail {

/// What a tensor carries for one call of jvp. With no value and no failure, it is zero.
struct Tangent {
  uint64_t pass;
  std::shared_ptr<Tangent> next;  ///< That of another call.
  Tensor value = {};
  /// Why there is no value. That is an error only if a result depends on it.
  std::exception_ptr failure = {};
};

namespace {

/// A mapping of no examples, whose tensors are shapes alone, and whose ops cost nothing.
class Unevaluated final : public Mapping {
 public:
  Unevaluated() : Mapping(0) {}

  Tensor like(const TensorSpec& spec) const {
    return wrap(TensorAccess::without_memory(0, spec.dtype, kernels::backend(spec.device).memory()),
                spec.shape);
  }

  void run(const OpType& /*type*/, const void* /*op*/, Inputs /*inputs*/,
           std::span<const TensorSpec> specs, std::span<Tensor> outputs,
           unsigned /*overwritable*/) const override {
    for (std::size_t i = 0; i < specs.size(); ++i) outputs[i] = like(specs[i]);
  }
  std::vector<Tensor> call_rule(TensorsFunction rule,
                                const std::vector<Tensor>& arguments) const override {
    return rule(arguments);
  }
};

bool has_users_rule(const OpType& type) {
  return !type.is_built_in() || &type == &op_type<CustomGradientOp>;
}

/// A recording that keeps no nodes. As one, it knows what depends on the inputs, and what it has
/// missed.
class ForwardPass final : public Recording {
 public:
  ForwardPass() { track(Tensor()); }  // This takes slot 0.

  bool keeps_nodes() const override { return false; }

  Tensor with_tangent(const Tensor& x, const Tensor& tangent) const {
    Tensor alias = identity(x);
    add_tangent(alias).value = tangent;
    bind(alias);
    return alias;
  }

  /// Takes the tangents off the results.
  std::vector<Tensor> take_tangents(Inputs results) {
    std::vector<Tensor> tangents;
    for (const Tensor& y : results) {
      require_within_reach(y);
      admit(y);
      if (const std::exception_ptr failure = failure_of(y)) std::rethrow_exception(failure);
      tangents.push_back(has_tangent(y) ? find(y)->value : filled(y.spec(), 0));
    }
    for (const Tensor& y : results) {
      if (has_tangent(y)) find(y)->value = {};
    }
    return tangents;
  }

 private:
  Tangent& add_tangent(Tensor& x) const {
    auto& first = TensorAccess::tangent(x);
    first = std::make_shared<Tangent>(Tangent{serial(), first});
    return *first;
  }

  Tangent* find(const Tensor& x) const {
    Tangent* tangent = TensorAccess::tangent(x).get();
    while (tangent && tangent->pass != serial()) tangent = tangent->next.get();
    return tangent;
  }

  bool has_tangent(const Tensor& x) const override {
    const Tangent* const tangent = find(x);
    return tangent && (tangent->value.defined() || tangent->failure);
  }

  std::exception_ptr failure_of(const Tensor& x) const try {
    if (has_tangent(x)) return find(x)->failure;
    const int64_t slot = slot_of(x);
    for (const Gap& gap : gaps()) {
      if (gap.begin <= slot && slot < gap.end) throw_lost_gradient(gap);
    }
    return {};
  } catch (const Error&) {
    return std::current_exception();
  }

  void expect(Inputs inputs, std::span<Tensor> outputs) const override {
    if (tracked_bits(inputs) == 0) return;
    for (Tensor& y : outputs) {
      if (is_floating(y.dtype())) add_tangent(y);
    }
  }

  void append(const OpType& type, const void* op, Inputs inputs, std::span<Tensor> outputs,
              uint64_t wanted) override {
    std::vector<Tensor> tangents(inputs.size());
    std::exception_ptr failure;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!failure) failure = failure_of(inputs[i]);
      if (!has_tangent(inputs[i])) continue;
      Tangent* const tangent = find(inputs[i]);
      // The op may then overwrite the tangent, as it did the input.
      const auto& first = TensorAccess::tangent(inputs[i]);
      const bool is_last_use = type.is_linear && this_thread().innermost == this &&
                               first.get() == tangent && first.use_count() == 1;
      tangents[i] = is_last_use ? std::move(tangent->value) : tangent->value;
    }
    std::vector<Tensor> pushed(outputs.size());
    try {
      const ScopedValue only_outer(this_thread().innermost, enclosing());
      if (!failure && type.is_linear) {
        apply_to_tangents(type, op, inputs, outputs, tangents, pushed);
      } else if (!failure) {
        pushed = by_transposing(type, op, inputs, outputs, wanted, tangents, !has_users_rule(type));
      }
    } catch (const Error&) {
      failure = std::current_exception();
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (!is_floating(outputs[i].dtype())) continue;
      Tangent& tangent = *find(outputs[i]);
      tangent.value = std::move(pushed[i]);
      tangent.failure = failure;
      bind(outputs[i]);
    }
  }

  static void apply_to_tangents(const OpType& type, const void* op, Inputs inputs, Inputs outputs,
                                std::span<Tensor> tangents, std::span<Tensor> pushed) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (tangents[i].defined()) continue;
      tangents[i] = is_floating(inputs[i].dtype()) ? filled(inputs[i].spec(), 0) : inputs[i];
    }
    std::vector<TensorSpec> specs;
    specs.reserve(outputs.size());
    for (const Tensor& y : outputs) specs.push_back(y.spec());
    run_op(type, op, tangents, specs, pushed);
  }

  /// A gradient rule is linear in the cotangents, so its own gradient, taken anywhere, is the
  /// Jacobian. Few rules even need their values, so it is first tried `with_shapes_only`.
  std::vector<Tensor> by_transposing(const OpType& type, const void* op, Inputs inputs,
                                     Inputs outputs, uint64_t wanted, Inputs tangents,
                                     bool with_shapes_only) {
    std::optional<Unevaluated> shapes;
    if (with_shapes_only) shapes.emplace();
    Recording linear;
    const SavePlan save(type, op, wanted);
    std::vector<Edge> edges;
    edges.reserve(inputs.size() + outputs.size());
    for (int i = 0; i < std::ssize(inputs); ++i)
      edges.push_back(edge_to(inputs[i], save.keeps_input(i)));
    std::vector<Tensor> origin(outputs.size());
    for (int i = 0; i < std::ssize(outputs); ++i) {
      edges.push_back(edge_to(outputs[i], save.keeps_output(i)));
      if (!is_floating(outputs[i].dtype())) continue;
      edges.back().slot = 0;
      origin[i] = shapes ? shapes->like(outputs[i].spec()) : filled(outputs[i].spec(), 0);
      linear.track(origin[i]);
    }
    const std::vector<Tensor> gradients =
        Sweep::apply_rule(*this, type, op, edges, origin, &linear);
    linear.close();
    Sweep sweep(linear);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (gradients[i].defined()) sweep.seed("jvp", gradients[i], tangents[i]);
    }
    sweep.run_and_free_nodes();
    for (Tensor& y : origin) {
      if (y.defined()) y = sweep.gradient(TensorAccess::id(y));
      if (shapes && shapes->maps(y))
        return by_transposing(type, op, inputs, outputs, wanted, tangents, false);
    }
    return origin;
  }
};

}  // namespace
}  // namespace detail

std::pair<std::vector<Tensor>, std::vector<Tensor>> jvp(const Function& f,
                                                        const std::vector<Tensor>& inputs,
                                                        const std::vector<Tensor>& tangents) {
  if (tangents.size() != inputs.size()) {
    detail::fail("jvp", "there are {} tangents for {} inputs", tangents.size(), inputs.size());
  }
  detail::ForwardPass pass;
  std::vector<Tensor> arguments = inputs;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!tangents[i].defined()) continue;
    if (tangents[i].spec() != inputs[i].spec()) {
      detail::fail("jvp",
                   "tangent {} is {} but its input is {}; shape, dtype and device must match", i,
                   tangents[i].spec(), inputs[i].spec());
    }
    if (is_floating(inputs[i].dtype())) arguments[i] = pass.with_tangent(inputs[i], tangents[i]);
  }
  std::vector<Tensor> outputs = f(arguments);
  std::vector<Tensor> pushed = pass.take_tangents(outputs);
  return {std::move(outputs), std::move(pushed)};
}

std::pair<Tensor, Tensor> jvp(const Function& f, const Tensor& x, const Tensor& tangent) {
  auto [values, tangents] = jvp(f, std::vector{x}, std::vector{tangent});
  return {detail::only_output("jvp", std::move(values)), std::move(tangents.front())};
}

}  // namespace spool
