#include <spool/arrange.h>
#include <spool/lbfgs.h>
#include <spool/math.h>
#include <spool/reduce.h>

#include <optional>

#include "autograd/tape/parameter_access.h"
#include "core/settings.h"
#include "core/tensor_access.h"
#include "nn/optim/lbfgs_state.h"
#include "nn/optim/line_search.h"
#include "nn/store/store_state.h"
#include "ops/shared/checks.h"

namespace spool {
namespace detail {
namespace {

Tensor dot_product(const Tensor& a, const Tensor& b) { return sum(a * b); }

double largest_magnitude(const Tensor& x) { return max(abs(x)).item(); }

std::map<std::string, Parameter> lbfgs_parameters(const std::vector<Parameter>& parameters) {
  std::map<std::string, Parameter> by_name;
  for (const Parameter& parameter : parameters) {
    const Tensor value = parameter.value();
    const Tensor first = parameters.front().value();
    require_float(parameter.name(), value);
    if (hold(parameter)->frozen) {
      fail(parameter.name(), "it is frozen; give LBFGS store.trainable() as it is now");
    }
    if (value.dtype() != first.dtype() || value.device() != first.device()) {
      fail("LBFGS", "'{}' is {} and '{}' is {}, but all must share a dtype and a device",
           parameters.front().name(), first.spec(), parameter.name(), value.spec());
    }
    if (value.numel() == 0) continue;
    if (by_name.emplace(parameter.name(), parameter).first->second != parameter) {
      fail("LBFGS", "two different parameters are both named '{}'", parameter.name());
    }
  }
  if (by_name.empty()) fail("LBFGS", "it was given no weights; see that not all are frozen");
  return by_name;
}

/// Minus the gradient, times the inverse Hessian that the history implies.
Tensor lbfgs_direction(const std::vector<Secant>& history, const Tensor& gradient) {
  Tensor direction = -gradient;
  if (history.empty()) return direction;
  std::vector<Tensor> shares(history.size());
  for (std::size_t i = history.size(); i-- > 0;) {
    shares[i] = dot_product(history[i].move, direction) / history[i].curvature;
    direction -= shares[i] * history[i].change;
  }
  const Secant& last = history.back();
  direction *= last.curvature / dot_product(last.change, last.change);
  for (std::size_t i = 0; i < history.size(); ++i) {
    const auto& [move, change, curvature] = history[i];
    direction += (shares[i] - dot_product(change, direction) / curvature) * move;
  }
  return direction;
}

/// One call of `step`. It works on a copy of the state, since it calls the user's code. However it
/// ends, it leaves the state and the weights of its last finished iteration.
class LBFGSStep {
 public:
  LBFGSStep(std::shared_ptr<LBFGSState> shared, std::map<std::string, Parameter> parameters,
            const std::function<LossAndGradients()>& evaluate)
      : shared_(std::move(shared)), evaluate_(evaluate) {
    for (const auto& [name, parameter] : parameters)
      accepted_.push_back(own_value("LBFGS", parameter));
    const Held state(shared_);
    if (state->is_stepping) fail("LBFGS", "a step is under way, and it takes one at a time");
    state_ = *state;
    if (parameters != state_.parameters) state_.history.clear();
    state_.parameters = std::move(parameters);
    state->is_stepping = true;
  }
  LBFGSStep(const LBFGSStep&) = delete;
  ~LBFGSStep() {
    auto value = accepted_.begin();
    for (const auto& [name, parameter] : state_.parameters) {
      const auto held = hold(parameter);
      (held->displaced.defined() ? held->displaced : held->value) = *value++;
    }
    *Held(shared_) = std::move(state_);
  }

  LBFGSResult run() {
    std::vector<Tensor> parts;
    parts.reserve(accepted_.size());
    for (const Tensor& value : accepted_) parts.push_back(flatten(value));
    here_ = measure(concat(parts));
    if (!std::isfinite(here_.loss) || !std::isfinite(largest_magnitude(here_.gradient))) {
      fail("LBFGS",
           "the loss ({}) or its gradient is not finite, so no step was taken; find the cause with "
           "a NanDetector",
           here_.loss);
    }
    std::optional<LBFGSStop> stop;
    const int64_t first = state_.iterations;
    while (!stop && state_.iterations - first < state_.options.max_iterations) stop = iterate();
    return {here_.loss, evaluations_, stop.value_or(LBFGSStop::max_iterations)};
  }

 private:
  /// Returns the parameters' new values.
  std::vector<Tensor> assign(const Tensor& weights) const {
    std::vector<int64_t> sizes;
    sizes.reserve(accepted_.size());
    for (const Tensor& value : accepted_) sizes.push_back(value.numel());
    std::vector<Tensor> values = split_sizes(weights, sizes);
    std::size_t i = 0;
    for (const auto& [name, parameter] : state_.parameters) {
      Tensor value = reshape(values[i], accepted_[i].shape());
      TensorAccess::wait_for(value);
      const auto held = hold(parameter);
      require_own_value("LBFGS", *held);
      held->set(std::move(value));
      values[i++] = held->value;
    }
    return values;
  }

  /// The parameters must hold `weights`.
  LinePoint measure(const Tensor& weights) {
    const auto [loss, gradients] = evaluate_();
    ++evaluations_;
    std::vector<Tensor> parts;
    bool has_gradient = false;
    for (const auto& [name, parameter] : state_.parameters) {
      const bool is_used = gradients.contains(parameter);
      parts.push_back(flatten(is_used ? gradients[parameter] : zeros_like(parameter.value())));
      has_gradient |= is_used;
    }
    if (!has_gradient) fail("LBFGS", "the loss depends on none of the parameters");
    return {0, loss.item(), 0, weights, concat(parts)};
  }

  std::optional<LBFGSStop> iterate() {
    const LBFGSOptions& options = state_.options;
    if (largest_magnitude(here_.gradient) <= options.gradient_tolerance)
      return LBFGSStop::converged;
    const Tensor direction = lbfgs_direction(state_.history, here_.gradient);
    here_.length = 0;
    here_.slope = dot_product(here_.gradient, direction).item();
    if (!std::isfinite(here_.slope) || here_.slope >= 0) return start_afresh();
    if (here_.slope > -options.change_tolerance) return LBFGSStop::converged;

    // Without a history, nothing but the gradient gives the direction a scale.
    const double scale = state_.history.empty() ? 1 / sum(abs(direction)).item() : 1;
    const double resolution = options.change_tolerance / largest_magnitude(direction);
    const LinePoint next = search_line(
        here_, options.learning_rate * std::min(scale, 1.0), resolution, [&](double length) {
          const Tensor weights = here_.weights + direction * length;
          assign(weights);
          LinePoint point = measure(weights);
          point.length = length;
          point.slope = dot_product(point.gradient, direction).item();
          return point;
        });
    if (next.length == 0) return start_afresh();
    const double fall = here_.loss - next.loss;
    accept(next, direction);
    if (next.length > resolution && fall > options.change_tolerance) return {};
    return LBFGSStop::converged;
  }

  std::optional<LBFGSStop> start_afresh() {
    if (state_.history.empty()) return LBFGSStop::stalled;
    state_.history.clear();
    return {};
  }

  void accept(const LinePoint& next, const Tensor& direction) {
    Secant secant{direction * next.length, next.gradient - here_.gradient, 0};
    secant.curvature = dot_product(secant.move, secant.change).item();
    std::vector<Tensor> values = assign(next.weights);
    // The bound is relative, so that a small loss goes on adding to the history.
    if (std::isfinite(secant.curvature) && secant.curvature > -1e-10 * next.length * here_.slope) {
      state_.history.push_back(std::move(secant));
    }
    while (std::ssize(state_.history) > state_.options.history) {
      state_.history.erase(state_.history.begin());
    }
    accepted_ = std::move(values);
    here_ = next;
    ++state_.iterations;
  }

  std::shared_ptr<LBFGSState> shared_;
  const std::function<LossAndGradients()>& evaluate_;
  LBFGSState state_;
  std::vector<Tensor> accepted_;  ///< Each parameter's value at `here_`.
  LinePoint here_ = {};
  int64_t evaluations_ = 0;
};

}  // namespace
}  // namespace detail

LBFGS::LBFGS(const LBFGSOptions& options)
    : state_(std::make_shared<detail::LBFGSState>(detail::LBFGSState{options})) {
  detail::require_not_negative("LBFGS", "learning_rate", options.learning_rate);
  detail::require_at_least("LBFGS", "max_iterations", options.max_iterations, 1);
  detail::require_at_least("LBFGS", "history", options.history, 1);
  detail::require_not_negative("LBFGS", "gradient_tolerance", options.gradient_tolerance);
  detail::require_not_negative("LBFGS", "change_tolerance", options.change_tolerance);
}

LBFGSResult LBFGS::step(const std::vector<Parameter>& parameters,
                        const std::function<Tensor()>& loss) {
  if (!loss) detail::fail("LBFGS", "the function is empty");
  return step(parameters, [&] {
    Tape tape(parameters);
    const Tensor value = loss();
    return LossAndGradients{value, tape.gradient(value, {.allow_unused = true})};
  });
}

LBFGSResult LBFGS::step(const std::vector<Parameter>& parameters,
                        const std::function<LossAndGradients()>& evaluate) {
  if (!evaluate) detail::fail("LBFGS", "the function is empty");
  const detail::RecordingPause pause;
  return detail::LBFGSStep(state_, detail::lbfgs_parameters(parameters), evaluate).run();
}

int64_t LBFGS::iterations() const { return detail::Held(state_)->iterations; }

}  // namespace spool
