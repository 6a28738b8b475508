// From gradients to the op that updates parameters.
#include <spool/fill.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "autograd/tape/parameter_access.h"
#include "nn/optim/optimizer_state.h"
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
/// that the op may overwrite them, and then hands back the new ones or else the old.
class DeviceStep {
 public:
  explicit DeviceStep(const OptimizerState& state)
      : op_{state.name, state.rule, state.smoothing, state.eps, state.nesterov} {}

  Device device() const { return gradients_.front().device(); }

  void add(const UpdateOp::Item& item, OptimizerSlot& slot, ParameterState& parameter,
           const Tensor& gradient) {
    op_.items.push_back(item);
    targets_.emplace_back(&slot, &parameter);
    gradients_.push_back(gradient);
    places_.push_back(&parameter.value);
    for (Tensor* moment : {has_first_moment(op_.rule, item.momentum) ? &slot.first : nullptr,
                           has_second_moment(op_.rule) ? &slot.second : nullptr}) {
      if (!moment) continue;
      if (!moment->defined()) *moment = zeros_like(gradient);
      places_.push_back(moment);
    }
  }

  void run(bool in_place) {
    std::vector<Tensor> inputs;
    inputs.reserve(places_.size() + gradients_.size());
    for (Tensor* place : places_) inputs.push_back(in_place ? std::move(*place) : *place);
    std::ranges::move(gradients_, std::back_inserter(inputs));
    try {
      results_ = without_recording([&] { return apply_to_owned(op_, inputs); });
    } catch (...) {
      hand_back(inputs);
      throw;
    }
  }

  void finish() {
    hand_back(results_);
    for (const auto& [slot, parameter] : targets_) {
      parameter->set(std::move(parameter->value));
      ++slot->steps;
    }
  }

 private:
  void hand_back(std::vector<Tensor>& tensors) {
    for (std::size_t i = 0; i < places_.size(); ++i) *places_[i] = std::move(tensors[i]);
  }

  UpdateOp op_;
  std::vector<std::pair<OptimizerSlot*, ParameterState*>> targets_;
  std::vector<Tensor*> places_;  ///< Where each input that is not a gradient lives.
  std::vector<Tensor> gradients_;
  std::vector<Tensor> results_;
};

UpdateOp::Item update_item(const OptimizerState& state, const OptimizerSlot& slot,
                           const ParameterState& held, double factor) {
  if (held.frozen) {
    fail(held.name,
         "it is frozen but has a gradient; give the tape store.trainable() as it is after the "
         "last freeze or load_checkpoint");
  }
  if (slot.missed_group && slot.group == 0) {
    fail(held.name,
         "add_group left it out because it was frozen, so it would train with the default "
         "settings; add the group before freezing, or add another for it");
  }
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

void take_step(OptimizerState& state, const Gradients& gradients, double factor) {
  std::vector<std::shared_ptr<ParameterState>> parameters;
  parameters.reserve(gradients.size());
  for (const Gradients::Entry& entry : gradients) {
    parameters.push_back(ParameterAccess::state(entry.parameter));
  }
  // No other thread may take a value while it is being overwritten.
  const HeldTogether all(std::move(parameters));
  std::vector<DeviceStep> steps;
  for (const auto& [parameter, gradient] : gradients) {
    ParameterState& held = all[ParameterAccess::state(parameter)];
    require_float(held.name, held.value);
    if (gradient.spec() != held.value.spec()) {
      fail(held.name, "it is {}, but its gradient is {}", held.value.spec(), gradient.spec());
    }
    if (gradient.numel() == 0) continue;
    OptimizerSlot& slot = state.slot_for(parameter);
    const auto found = std::ranges::find(steps, gradient.device(), &DeviceStep::device);
    DeviceStep& step = found == steps.end() ? steps.emplace_back(state) : *found;
    step.add(update_item(state, slot, held, factor), slot, held, gradient);
  }
  // The old values on one device must outlast a failure on another.
  for (DeviceStep& step : steps) step.run(/*in_place=*/steps.size() == 1);
  for (DeviceStep& step : steps) step.finish();
  ++state.steps;
}

}  // namespace spool::detail
