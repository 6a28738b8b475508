// jvp. Each op's tangents are computed as soon as its outputs are, and live as long as those do.
#include <spool/transforms.h>

#include <algorithm>
#include <exception>

#include "autograd/op/primitives.h"
#include "autograd/tape/sweep.h"
#include "autograd/transforms/custom_gradient_op.h"
#include "core/fail.h"

namespace spool {
namespace detail {

/// What a tensor carries for one call of jvp.
struct Tangent {
  uint64_t pass;
  Tensor value;
  /// Why there is no value. That is an error only if a result depends on it.
  std::exception_ptr failure;
  std::shared_ptr<Tangent> outer;  ///< That of an enclosing call.
};

namespace {

/// A recording that keeps no nodes. As one, it knows what depends on the inputs, and what it has
/// missed.
class ForwardPass final : public Recording {
 public:
  void attach(Tensor& x, Tensor tangent, const std::exception_ptr& failure = {}) {
    track(x);
    bind(x);
    auto& carried = TensorAccess::tangent(x);
    carried = std::make_shared<Tangent>(Tangent{serial(), std::move(tangent), failure, carried});
  }

  /// Takes the tangent off a result.
  Tensor detach_tangent(Tensor& y) {
    require_within_reach(y);
    admit(y);
    if (!tracks(y)) return filled(y.spec(), 0);
    Tangent tangent = tangent_of(y);
    if (tangent.failure) std::rethrow_exception(tangent.failure);
    TensorAccess::tangent(y) = tangent.outer;
    return tangent.value;
  }

 private:
  /// For a tensor that this tracks. With `is_last_use`, the value may be moved out of it.
  Tangent tangent_of(const Tensor& x, bool is_last_use = false) const {
    for (const auto* at = &TensorAccess::tangent(x); *at; at = &(*at)->outer) {
      is_last_use &= at->use_count() == 1;
      if ((*at)->pass == serial()) return is_last_use ? std::move(**at) : **at;
    }
    try {
      const int64_t slot = slot_of(x);
      for (const Gap& gap : gaps()) {
        if (gap.begin <= slot && slot < gap.end) throw_lost_gradient(gap);
      }
      fail("jvp",
           "its function takes the gradient of a tape from outside it; make the tape inside");
    } catch (const Error&) {
      return {serial(), {}, std::current_exception(), {}};
    }
  }

  void append(const OpType& type, const void* op, Inputs inputs, std::span<Tensor> outputs,
              uint64_t wanted) override {
    const bool is_last_to_see = this_thread().innermost == this;
    std::vector<Tensor> tangents(inputs.size());
    std::exception_ptr failure;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!tracks(inputs[i])) continue;
      Tangent tangent = tangent_of(inputs[i], type.is_linear && is_last_to_see);
      tangents[i] = std::move(tangent.value);
      if (tangent.failure) failure = tangent.failure;
    }
    std::vector<Tensor> pushed(outputs.size());
    if (!failure) try {
        const ScopedValue only_outer(this_thread().innermost, enclosing());
        if (type.is_linear) {
          apply_to_tangents(type, op, inputs, outputs, tangents, pushed);
        } else {
          transpose_rule(type, op, inputs, outputs, SavePlan(type, op, wanted), tangents, pushed);
        }
      } catch (const Error&) {
        if (type.is_built_in() && &type != &op_type<CustomGradientOp>) throw;
        failure = std::current_exception();
      }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (pushed[i].defined() || (failure && is_floating(outputs[i].dtype())))
        attach(outputs[i], std::move(pushed[i]), failure);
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
  /// Jacobian.
  void transpose_rule(const OpType& type, const void* op, Inputs inputs, Inputs outputs,
                      const SavePlan& save, std::span<Tensor> tangents, std::span<Tensor> pushed) {
    Recording linear;
    std::vector<Edge> edges;
    edges.reserve(inputs.size() + outputs.size());
    for (int i = 0; i < std::ssize(inputs); ++i)
      edges.push_back(edge_to(inputs[i], save.keeps_input(i)));
    std::vector<Tensor> origin(outputs.size());
    for (int i = 0; i < std::ssize(outputs); ++i) {
      edges.push_back(edge_to(outputs[i], save.keeps_output(i)));
      if (!is_floating(outputs[i].dtype())) continue;
      edges.back().slot = 0;
      origin[i] = filled(outputs[i].spec(), 0);
      linear.track(origin[i]);
      pushed[i] = TensorAccess::without_values(origin[i]);
    }
    std::vector<Tensor> gradients =
        Sweep::apply_rule(*this, type, op, edges, std::move(origin), &linear);
    linear.close();
    Sweep sweep(linear);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (gradients[i].defined()) sweep.seed("jvp", gradients[i], std::move(tangents[i]));
    }
    gradients.clear();
    sweep.run_and_free_nodes();
    for (Tensor& tangent : pushed) tangent = sweep.gradient(TensorAccess::id(tangent));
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
    if (!is_floating(inputs[i].dtype())) continue;
    arguments[i] = detail::identity(inputs[i]);
    pass.attach(arguments[i], tangents[i]);
  }
  std::vector<Tensor> outputs = f(arguments);
  std::vector<Tensor> pushed;
  pushed.reserve(outputs.size());
  for (Tensor& y : outputs) pushed.push_back(pass.detach_tangent(y));
  return {std::move(outputs), std::move(pushed)};
}

std::pair<Tensor, Tensor> jvp(const Function& f, const Tensor& x, const Tensor& tangent) {
  auto [values, tangents] = jvp(f, std::vector{x}, std::vector{tangent});
  return {detail::only_output("jvp", std::move(values)), std::move(tangents.front())};
}

}  // namespace spool
