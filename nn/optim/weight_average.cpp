#include <spool/fill.h>
#include <spool/tape.h>
#include <spool/weight_average.h>

#include "autograd/op/dispatch.h"
#include "autograd/tape/parameter_access.h"
#include "core/settings.h"
#include "core/tensor_access.h"
#include "nn/optim/weight_average_state.h"
#include "nn/store/store_state.h"
#include "ops/elementwise/update.h"

namespace spool {

using detail::AverageState;
using detail::Held;

namespace {

std::vector<Parameter> averaged_parameters(const AverageState& state) {
  std::vector<Parameter> parameters;
  for (const ParameterStore::Entry& entry : state.store.entries()) {
    const Tensor value = entry.parameter.value();
    if (!is_floating(value.dtype()) || value.numel() == 0) continue;
    if (entry.trainable || state.options.statistics) parameters.push_back(entry.parameter);
  }
  return parameters;
}

// Tapes, files and `compile` know a parameter's value by its identity and its stamp.
Tensor as_parameter_value(const Tensor& x) {
  detail::ParameterState stand_in;
  stand_in.set(x);
  return stand_in.value;
}

}  // namespace

WeightAverage::WeightAverage(const ParameterStore& store, const WeightAverageOptions& options)
    : state_(std::make_shared<AverageState>(AverageState{store, options})) {
  detail::require_fraction("WeightAverage", "decay", options.decay);
}

void WeightAverage::update() {
  const detail::OpsAtOnce at_once(detail::UpdateOp::name);
  const Held state(state_);
  const auto n = static_cast<double>(state->updates);
  const double decay =
      std::min(state->options.decay, state->options.warm_up ? (1 + n) / (10 + n) : 1);

  detail::UpdateOp op{"WeightAverage", kernels::UpdateRule::average, 0, 0, false};
  std::map<std::string, Tensor> next;
  std::map<std::string, Tensor> errors;
  std::vector<Tensor> inputs;
  std::vector<Tensor> weights;
  for (const Parameter& parameter : averaged_parameters(*state)) {
    const auto& [name, weight] =
        *next.emplace(parameter.name(), detail::own_value("WeightAverage", parameter)).first;
    const auto old = state->averages.find(name);
    if (old == state->averages.end()) continue;
    // What has never changed is its own average, at no cost in time or memory.
    if (detail::TensorAccess::id(old->second) == detail::TensorAccess::id(weight)) continue;
    op.items.push_back({name, 0, 1 - decay});
    inputs.push_back(old->second);
    inputs.push_back(state->errors.contains(name) ? state->errors.at(name) : zeros_like(weight));
    weights.push_back(weight);
  }
  if (!op.items.empty()) {
    inputs.insert(inputs.end(), weights.begin(), weights.end());
    const auto results = without_recording([&] { return apply_op(op, std::move(inputs)); });
    for (std::size_t i = 0; i < op.items.size(); ++i) {
      const std::string name(op.items[i].parameter);
      next.at(name) = as_parameter_value(results[2 * i]);
      errors[name] = results[2 * i + 1];
    }
  }
  state->averages = std::move(next);
  state->errors = std::move(errors);
  ++state->updates;
}

int64_t WeightAverage::updates() const { return Held(state_)->updates; }

TensorMap WeightAverage::values() const {
  const Held state(state_);
  TensorMap values;
  detail::Origin origin{{detail::WeightLayout::spool}};
  for (const ParameterStore::Entry& entry : state->store.entries()) {
    const auto held = detail::hold(entry.parameter);
    Tensor& value = values[held->name] = held->displaced.defined() ? held->displaced : held->value;
    if (state->averages.contains(held->name)) value = state->averages.at(held->name);
    origin.add(value, detail::savable_values(entry));
  }
  std::move(origin).attach_to(values);
  return values;
}

// The tensors keep their identities, so a tape that watches the parameters is none the wiser.
WeightAverage::Loan::Loan(std::shared_ptr<AverageState> state) : state_(std::move(state)) {
  const Held held(state_);
  if (held->users == 0) {
    held->borrowed.clear();
    std::vector<Tensor> lent;
    for (const ParameterStore::Entry& entry : held->store.entries()) {
      if (entry.role == Role::random_state) continue;
      const auto found = held->averages.find(entry.parameter.name());
      lent.push_back(found == held->averages.end() ? Tensor() : as_parameter_value(found->second));
      held->borrowed.push_back(detail::ParameterAccess::state(entry.parameter));
    }
    const detail::HeldTogether all(held->borrowed);
    for (const auto& shared : held->borrowed)
      detail::require_own_value("WeightAverage", all[shared]);
    for (std::size_t i = 0; i < lent.size(); ++i) {
      detail::ParameterState& parameter = all[held->borrowed[i]];
      parameter.displaced = parameter.value;
      if (lent[i].defined()) parameter.value = std::move(lent[i]);
    }
  }
  ++held->users;
}

WeightAverage::Loan::~Loan() {
  const Held held(state_);
  if (--held->users > 0) return;
  for (const auto& shared : held->borrowed) {
    const Held parameter(shared);
    parameter->value = std::exchange(parameter->displaced, {});
  }
}

}  // namespace spool
