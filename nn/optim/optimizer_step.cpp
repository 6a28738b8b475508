// From gradients to the launches of the update kernel.
#include <spool/fill.h>
#include <spool/math.h>

#include <cmath>
#include <limits>

#include "autograd/op/observer.h"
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

// The moment's memory, which the kernel may overwrite.
void* own_moment(Tensor& moment, const Tensor& parameter) {
  if (!moment.defined()) {
    moment = zeros_like(parameter);
  } else if (!TensorAccess::is_sole_owner(moment)) {
    moment = moment * 1;
  }
  return TensorAccess::writable(moment);
}

/// One step. Whatever can be refused or run out of memory happens in `add`, before any change.
class PlannedStep {
 public:
  PlannedStep(OptimizerState& state, double factor, bool in_place)
      : state_(state), factor_(factor), in_place_(in_place) {}

  void add(const Parameter& parameter, ParameterState& held, const Tensor& gradient) {
    const Tensor& value = held.value;
    require_float(held.name, value);
    if (gradient.spec() != value.spec()) {
      fail(held.name, "it is {}, but its gradient is {}", value.spec(), gradient.spec());
    }
    if (value.numel() == 0) return;
    OptimizerSlot& slot = state_.slot_for(parameter);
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
    Tensor updated =
        in_place_ && TensorAccess::is_sole_owner(value)
            ? value
            : TensorAccess::allocate(value.shape(), value.dtype(), TensorAccess::memory(value));
    std::vector<kernels::UpdateItem>& items = launch_for(slot.group, value);
    const kernels::UpdateItem item = item_for(slot, value, gradient, updated);
    if (value.dtype() == DType::f32 && item.rate > std::numeric_limits<float>::max()) {
      fail(state_.name, "the learning rate has grown to {}, which is infinite in f32", item.rate);
    }
    items.push_back(item);
    targets_.emplace_back(&slot, &held);
    results_.push_back(std::move(updated));
    if (!observer_) return;
    inputs_.insert(inputs_.end(), {value, gradient});
    names_.push_back(held.name);
  }

  /// A Profiler or a NanDetector sees the whole step as one op.
  void run() {
    const Device device = results_.empty() ? Device::cpu() : results_.front().device();
    run_observed(observer_, {state_.name, device, inputs_, results_, names_}, [&] { launch(); });
    for (std::size_t i = 0; i < targets_.size(); ++i) {
      const auto [slot, parameter] = targets_[i];
      parameter->set(std::move(results_[i]));
      ++slot->steps;
    }
    ++state_.steps;
  }

 private:
  struct Launch {
    DType dtype;
    Device device;
    std::vector<kernels::UpdateItem> items;
  };

  void launch() const {
    for (const auto& [group, launch] : launches_) {
      kernels::launch(
          launch.device,
          kernels::Update{state_.rule, launch.dtype, launch.items, state_.groups[group].momentum,
                          state_.smoothing, state_.eps, state_.nesterov});
    }
  }

  std::vector<kernels::UpdateItem>& launch_for(std::size_t group, const Tensor& value) {
    for (auto [at, end] = launches_.equal_range(group); at != end; ++at) {
      Launch& launch = at->second;
      if (launch.dtype == value.dtype() && launch.device == value.device()) return launch.items;
    }
    if (value.dtype() == DType::f32) require_settings_fit_f32(state_, state_.groups[group]);
    return launches_.emplace(group, Launch{value.dtype(), value.device(), {}})->second.items;
  }

  kernels::UpdateItem item_for(OptimizerSlot& slot, const Tensor& value, const Tensor& gradient,
                               const Tensor& updated) const {
    const OptimizerGroup& group = state_.groups[slot.group];
    kernels::UpdateItem item{
        .count = value.numel(),
        .gradient = TensorAccess::data(gradient),
        .parameter = TensorAccess::data(value),
        .updated = TensorAccess::writable(updated),
        .first = state_.has_first(slot) ? own_moment(slot.first, value) : nullptr,
        .second = state_.has_second() ? own_moment(slot.second, value) : nullptr,
        .rate = group.learning_rate * factor_};
    if (state_.decoupled_decay) {
      item.decay = item.rate * group.weight_decay;
    } else {
      item.l2 = group.weight_decay;
    }
    if (state_.rule == UpdateRule::adam) {
      item.rate /= 1 - std::pow(group.momentum, slot.steps + 1);
      item.root_scale = 1 / std::sqrt(1 - std::pow(state_.smoothing, slot.steps + 1));
    }
    return item;
  }

  OptimizerState& state_;
  double factor_;
  bool in_place_;
  std::multimap<std::size_t, Launch> launches_;  ///< By group.
  std::vector<std::pair<OptimizerSlot*, ParameterState*>> targets_;
  std::vector<Tensor> results_;
  OpObserver* observer_ = this_thread().observer;
  // These are kept only for an observer.
  std::vector<Tensor> inputs_;
  std::vector<std::string_view> names_;
};

void step_held(OptimizerState& state, const Gradients& gradients, double factor, bool in_place) {
  std::vector<std::shared_ptr<ParameterState>> parameters;
  parameters.reserve(gradients.size());
  for (const Gradients::Entry& entry : gradients) {
    parameters.push_back(ParameterAccess::state(entry.parameter));
  }
  // No other thread may take a value while it is being overwritten.
  const HeldTogether held(std::move(parameters));
  PlannedStep planned(state, factor, in_place);
  for (const auto& [parameter, gradient] : gradients) {
    planned.add(parameter, held[ParameterAccess::state(parameter)], gradient);
  }
  planned.run();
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
  const OpObserver* const observer = this_thread().observer;
  if (!observer || !observer->may_refuse()) {
    step_held(state, gradients, factor, /*in_place=*/true);
    return;
  }
  // The old values and moments must outlast the verdict on the new ones.
  OptimizerState trial = state;
  step_held(trial, gradients, factor, /*in_place=*/false);
  state = std::move(trial);
}

}  // namespace spool::detail
