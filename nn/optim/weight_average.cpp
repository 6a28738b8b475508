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

// The tensors keep their identities, so a tape that watches the parameters is none the wiser.
void exchange_values(std::vector<std::pair<Parameter, Tensor>>& values) {
  for (auto& [parameter, value] : values) std::swap(detail::hold(parameter)->value, value);
}

}  // namespace

WeightAverage::WeightAverage(const ParameterStore& store, const WeightAverageOptions& options)
    : state_(std::make_shared<AverageState>(AverageState{store, options})) {
  detail::require_fraction("WeightAverage", "decay", options.decay);
}

void WeightAverage::update() {
  const detail::OpsAtOnce at_once(detail::UpdateOp::name);
  const Held state(state_);
  if (state->users > 0) {
    detail::fail("WeightAverage", "the store holds the averages; update outside with_weights");
  }
  const auto n = static_cast<double>(state->updates);
  const double decay =
      std::min(state->options.decay, state->options.warm_up ? (1 + n) / (10 + n) : 1);

  detail::UpdateOp op{"WeightAverage", kernels::UpdateRule::average, 0, 0, false};
  std::map<std::string, Tensor> next;
  std::vector<Tensor> inputs;
  std::vector<Tensor> weights;
  for (const Parameter& parameter : averaged_parameters(*state)) {
    const auto& [name, weight] = *next.emplace(parameter.name(), parameter.value()).first;
    const auto old = state->averages.find(name);
    if (old == state->averages.end()) continue;
    // What has never changed is its own average, at no cost in time or memory.
    if (detail::TensorAccess::id(old->second) == detail::TensorAccess::id(weight)) continue;
    op.items.push_back({name, 0, 1 - decay});
    inputs.push_back(old->second);
    weights.push_back(weight);
  }
  if (!op.items.empty()) {
    inputs.insert(inputs.end(), weights.begin(), weights.end());
    const auto results = without_recording([&] { return apply_op(op, std::move(inputs)); });
    for (std::size_t i = 0; i < results.size(); ++i) {
      next.at(std::string(op.items[i].parameter)) = as_parameter_value(results[i]);
    }
  }
  state->averages = std::move(next);
  ++state->updates;
}

int64_t WeightAverage::updates() const { return Held(state_)->updates; }

TensorMap WeightAverage::values() const {
  const Held state(state_);
  TensorMap values = state->store.values();
  detail::Origin origin{{detail::WeightLayout::spool}};
  for (const ParameterStore::Entry& entry : state->store.entries()) {
    Tensor& value = values[entry.parameter.name()];
    const auto found = state->averages.find(entry.parameter.name());
    if (found != state->averages.end()) value = found->second;
    origin.add(value, detail::savable_values(entry));
  }
  std::move(origin).attach_to(values);
  return values;
}

WeightAverage::Loan::Loan(std::shared_ptr<AverageState> state) : state_(std::move(state)) {
  const Held held(state_);
  if (held->users == 0) {
    std::vector<std::pair<Parameter, Tensor>> values;
    for (const auto& [name, average] : held->averages) {
      values.emplace_back(held->store.at(name), as_parameter_value(average));
    }
    exchange_values(values);
    held->displaced = std::move(values);
  }
  ++held->users;
}

WeightAverage::Loan::~Loan() {
  const Held held(state_);
  if (--held->users > 0) return;
  exchange_values(held->displaced);
  held->displaced.clear();
}

}  // namespace spool
