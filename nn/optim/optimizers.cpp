#include <spool/optimizers.h>

#include "core/settings.h"
#include "nn/optim/optimizer_state.h"

namespace spool {

using detail::fail;
using detail::Held;
using detail::OptimizerGroup;
using detail::OptimizerState;
using kernels::UpdateRule;

namespace {

void require_below_one(const char* optimizer, const char* name, double value) {
  if (!(value >= 0 && value < 1)) fail(optimizer, "{} is {}, but must be in [0, 1)", name, value);
}

void check_group(const OptimizerState& state, const OptimizerGroup& group) {
  detail::require_not_negative(state.name, "learning_rate", group.learning_rate);
  detail::require_not_negative(state.name, "weight_decay", group.weight_decay);
  if (state.rule == UpdateRule::adam) require_below_one(state.name, "beta1", group.momentum);
  detail::require_not_negative(state.name, "momentum", group.momentum);
}

template <class Options>
std::shared_ptr<OptimizerState> new_optimizer(const char* name, UpdateRule rule,
                                              const Options& options, double momentum) {
  auto state = std::make_shared<OptimizerState>(OptimizerState{
      name, rule, options.schedule, {{options.learning_rate, options.weight_decay, momentum}}});
  check_group(*state, state->groups.front());
  if constexpr (requires { options.eps; }) {
    detail::require_not_negative(name, "eps", options.eps);
    state->eps = options.eps;
  }
  return state;
}

template <class Options>
std::shared_ptr<OptimizerState> new_adam(const char* name, const Options& options) {
  require_below_one(name, "beta2", options.beta2);
  auto state = new_optimizer(name, UpdateRule::adam, options, options.beta1);
  state->smoothing = options.beta2;
  state->decoupled_decay = std::is_same_v<Options, AdamWOptions>;
  return state;
}

std::shared_ptr<OptimizerState> new_sgd(const SGDOptions& options) {
  if (options.nesterov && options.momentum == 0) fail("SGD", "nesterov needs a momentum above 0");
  auto state = new_optimizer("SGD", UpdateRule::sgd, options, options.momentum);
  state->nesterov = options.nesterov;
  return state;
}

std::shared_ptr<OptimizerState> new_rmsprop(const RMSpropOptions& options) {
  detail::require_fraction("RMSprop", "alpha", options.alpha);
  // A checkpoint tells the styles apart by name, since their moments differ in meaning.
  const bool is_keras = options.style == RMSpropStyle::keras;
  auto state = options.style == RMSpropStyle::pytorch
                   ? new_optimizer("RMSprop", UpdateRule::rmsprop, options, options.momentum)
                   : new_optimizer(is_keras ? "RMSprop (Keras)" : "RMSprop (TensorFlow)",
                                   UpdateRule::rmsprop_tf, options, options.momentum);
  state->initial_square = options.style == RMSpropStyle::tensorflow ? 1 : 0;
  state->decoupled_decay = is_keras;
  state->smoothing = options.alpha;
  return state;
}

// The schedule is a user's code, so it runs with nothing locked.
double rate_factor(const std::shared_ptr<OptimizerState>& shared) {
  const auto [name, schedule, steps, scale] = [&] {
    const Held state(shared);
    return std::tuple(state->name, state->schedule, state->steps, state->rate_scale);
  }();
  const double factor = schedule(steps);
  detail::require_not_negative(name, "the schedule's factor", factor);
  return factor * scale;
}

}  // namespace

Optimizer::Optimizer(std::shared_ptr<OptimizerState> state) : state_(std::move(state)) {}

void Optimizer::step(const Gradients& gradients) {
  const double factor = rate_factor(state_);
  const Held state(state_);
  if (gradients.size() == 0) {
    fail(state->name,
         "no parameter has a gradient, so the step would change nothing; give the tape "
         "store.trainable(), and see that not all of it is frozen or unused");
  }
  detail::take_step(*state, gradients, factor);
}

void Optimizer::add_group(const detail::Trainable& parameters, const GroupOptions& options) {
  const Held state(state_);
  const auto changed = [&](const OptimizerGroup& group) {
    return OptimizerGroup{options.learning_rate.value_or(group.learning_rate),
                          options.weight_decay.value_or(group.weight_decay),
                          options.momentum.value_or(group.momentum)};
  };
  check_group(*state, changed(state->groups.front()));
  std::vector<Parameter> members = parameters;
  members.insert(members.end(), parameters.left_out.begin(), parameters.left_out.end());
  if (members.empty()) fail(state->name, "the group is empty");
  std::map<std::size_t, std::vector<detail::OptimizerSlot*>> by_group;
  for (const Parameter& parameter : members) {
    detail::OptimizerSlot& slot = state->slot_for(parameter);
    by_group[slot.group].push_back(&slot);
  }
  for (const auto& [group, slots] : by_group) {
    state->groups.push_back(changed(state->groups[group]));
    for (detail::OptimizerSlot* slot : slots) slot->group = state->groups.size() - 1;
  }
}

int64_t Optimizer::steps() const { return Held(state_)->steps; }

double Optimizer::learning_rate() const {
  const double factor = rate_factor(state_);
  return Held(state_)->groups.front().learning_rate * factor;
}

void Optimizer::scale_learning_rate(double factor) {
  const Held state(state_);
  detail::require_not_negative(state->name, "the learning rate's factor", factor);
  if (state->rate_scale * factor > detail::largest_rate_scale) {
    fail(state->name, "the learning rate has been scaled by {}, and a further {} is too much",
         state->rate_scale, factor);
  }
  state->rate_scale *= factor;
}

SGD::SGD(const SGDOptions& options) : Optimizer(new_sgd(options)) {}
Adam::Adam(const AdamOptions& options) : Optimizer(new_adam("Adam", options)) {}
AdamW::AdamW(const AdamWOptions& options) : Optimizer(new_adam("AdamW", options)) {}
RMSprop::RMSprop(const RMSpropOptions& options) : Optimizer(new_rmsprop(options)) {}

}  // namespace spool
