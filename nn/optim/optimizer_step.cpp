// From gradients to the op that updates parameters.
#include <spool/fill.h>

#include <cmath>
#include <limits>

#include "autograd/op/dispatch.h"
#include "autograd/tape/parameter_access.h"
#include "nn/optim/optimizer_state.h"
#include "nn/store/store_state.h"
#include "ops/shared/checks.h"

namespace spool::detail {
namespace {

using kernels::UpdateRule;

void require_settings_fit_f32(const OptimizerState& state, const OptimizerGroup& group) {
  const bool is_adam = state.rule == UpdateRule::adam;
  const auto require = [&](const char* name, double value) {
    const auto rounded = static_cast<float>(value);
    if (value == 0 || std::isnormal(rounded)) return;
    fail(state.name, "{} is {}, which f32 parameters round away; choose one from 1e-37 to 1e38",
         name, value);
  };
  const auto require_below_one = [&](const char* name, double value) {
    require(name, value);
    if (value >= 1 || static_cast<float>(value) < 1) return;
    fail(state.name, "{} is {}, which f32 parameters round away to 1", name, value);
  };
  require("learning_rate", group.learning_rate);
  require("weight_decay", group.weight_decay);
  require("eps", state.eps);
  require_below_one(is_adam ? "beta1" : "momentum", group.momentum);
  require_below_one(is_adam ? "beta2" : "alpha", state.smoothing);
}

/// The part of a step that is on one device. It holds the values and moments while its op runs, so
/// that the op may overwrite them. Unless it finishes, it puts the old ones back.
class DeviceStep {
 public:
  DeviceStep(const OptimizerState& state, std::size_t most_parameters)
      : op_{state.name, state.rule, state.smoothing, state.eps, state.nesterov},
        initial_square_(state.initial_square) {
    op_.items.reserve(most_parameters);
    targets_.reserve(most_parameters);
    places_.reserve(3 * most_parameters);
    inputs_.reserve(4 * most_parameters);
  }
  DeviceStep(const DeviceStep&) = delete;
  ~DeviceStep() {
    for (std::size_t i = 0; i < places_.size(); ++i) {
      if (const auto [place, was_there] = places_[i]; was_there) *place = std::move(inputs_[i]);
    }
  }

  void add(const UpdateOp::Item& item, OptimizerSlot& slot, ParameterState& parameter,
           const Tensor& gradient) {
    op_.items.push_back(item);
    targets_.emplace_back(&slot, &parameter, &gradient);
    const auto borrow = [&](Tensor& x, double initial = 0) {
      const bool is_defined = x.defined();
      inputs_.push_back(is_defined ? std::move(x) : full_like(gradient, initial));
      places_.emplace_back(&x, is_defined);
    };
    borrow(parameter.value);
    if (has_first_moment(op_.rule, item.momentum)) borrow(slot.first);
    if (has_second_moment(op_.rule)) borrow(slot.second, initial_square_);
  }

  void run(bool in_place) {
    const std::vector<Tensor> spared = in_place ? std::vector<Tensor>() : inputs_;
    for (const auto& [slot, parameter, gradient] : targets_) inputs_.push_back(*gradient);
    results_ = without_recording([&] { return apply_to_owned(op_, inputs_); });
  }

  void finish() {
    for (std::size_t i = 0; i < places_.size(); ++i) *places_[i].first = std::move(results_[i]);
    places_.clear();
    for (const auto& [slot, parameter, gradient] : targets_) {
      parameter->set(std::move(parameter->value));
      ++slot->steps;
    }
  }

 private:
  UpdateOp op_;
  double initial_square_;
  std::vector<std::tuple<OptimizerSlot*, ParameterState*, const Tensor*>> targets_;
  /// Where each input that is not a gradient belongs, and whether it came from there.
  std::vector<std::pair<Tensor*, bool>> places_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> results_;
};

UpdateOp::Item update_item(const OptimizerState& state, const OptimizerSlot& slot,
                           const ParameterState& held, double factor) {
  if (held.frozen) {
    fail(held.name,
         "it is frozen but has a gradient; give the tape store.trainable() as it is after the "
         "last freeze or load_checkpoint");
  }
  require_own_value(state.name, held);
  const OptimizerGroup& group = state.groups[slot.group];
  UpdateOp::Item item{held.name, group.momentum, group.learning_rate * factor};
  if (state.decoupled_decay) {
    item.decay = item.rate * group.weight_decay;
  } else {
    item.l2 = group.weight_decay;
  }
  if (state.rule == UpdateRule::adam) {
    item.rate /= 1 - std::pow(group.momentum, slot.steps + 1);
    item.root_scale = 1 / std::sqrt(1 - std::pow(state.smoothing, slot.steps + 1));
  }
  if (held.value.dtype() == DType::f32) {
    require_settings_fit_f32(state, group);
    if (item.rate > std::numeric_limits<float>::max()) {
      fail(state.name, "the learning rate has grown to {}, which is infinite in f32", item.rate);
    }
  }
  return item;
}

}  // namespace

OptimizerSlot& OptimizerState::slot_for(const Parameter& parameter) {
  OptimizerSlot& slot = slots.try_emplace(parameter.name(), OptimizerSlot{parameter}).first->second;
  if (slot.parameter != parameter) {
    fail(name,
         "two different parameters are both named '{}'; put the models in one store under "
         "different scopes, or give each an optimiser of its own",
         parameter.name());
  }
  return slot;
}

void take_step(OptimizerState& state, const Gradients& gradients, double factor) try {
  // Waiting ops hold the old values, which could then not be overwritten.
  const OpsAtOnce at_once(UpdateOp::name);
  std::vector<std::shared_ptr<ParameterState>> parameters;
  parameters.reserve(gradients.size());
  for (const Gradients::Entry& entry : gradients) {
    parameters.push_back(ParameterAccess::state(entry.parameter));
  }
  // No other thread may take a value while it is being overwritten.
  const HeldTogether all(std::move(parameters));
  std::map<int, DeviceStep> steps;  // The CPU first.
  for (const auto& [parameter, gradient] : gradients) {
    ParameterState& held = all[ParameterAccess::state(parameter)];
    require_float(held.name, held.value);
    if (gradient.spec() != held.value.spec()) {
      fail(held.name, "it is {}, but its gradient is {}", held.value.spec(), gradient.spec());
    }
    if (gradient.numel() == 0) continue;
    OptimizerSlot& slot = state.slot_for(parameter);
    const UpdateOp::Item item = update_item(state, slot, held, factor);
    const int device = gradient.device().is_cpu() ? -1 : gradient.device().index();
    steps.try_emplace(device, state, gradients.size())
        .first->second.add(item, slot, held, gradient);
  }
  // The old values on one device must outlast a failure on the next.
  for (auto& [device, step] : steps) step.run(/*in_place=*/device == steps.rbegin()->first);
  for (auto& [device, step] : steps) step.finish();
  ++state.steps;
} catch (...) {
  std::erase_if(state.slots, [](const auto& named) {
    return named.second.steps == 0 && named.second.group == 0;
  });
  throw;
}

}  // namespace spool::detail
