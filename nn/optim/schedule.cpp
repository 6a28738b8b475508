#include <spool/schedule.h>

#include <cmath>
#include <numbers>

#include "core/settings.h"

namespace spool {
namespace {

// From `start` to `end` as `elapsed` goes from 0 to `length`, and `end` after that.
double annealed(Anneal anneal, double start, double end, double elapsed, double length) {
  if (elapsed >= length) return end;
  const double done = elapsed / length;
  if (anneal == Anneal::linear) return start + (end - start) * done;
  return end + (start - end) / 2 * (std::cos(std::numbers::pi * done) + 1);
}

}  // namespace

Schedule::Schedule(std::string description, std::function<double(int64_t)> factor)
    : description_(std::move(description)), factor_(std::move(factor)) {
  if (!factor_) detail::fail("Schedule", "the function of '{}' is empty", description_);
}

Schedule one_cycle(int64_t total_steps, const OneCycleOptions& options) {
  detail::require_at_least("one_cycle", "total_steps", total_steps, 1);
  detail::require_fraction("one_cycle", "warm_up", options.warm_up);
  detail::require_not_negative("one_cycle", "initial_factor", options.initial_factor);
  detail::require_not_negative("one_cycle", "final_factor", options.final_factor);
  const auto last = static_cast<double>(total_steps - 1);
  const double peak = options.warm_up * static_cast<double>(total_steps) - 1;
  return {fmt::format("{} one_cycle of {} steps with warm-up {} from {} to {}",
                      options.anneal == Anneal::linear ? "linear" : "cosine", total_steps,
                      options.warm_up, options.initial_factor, options.final_factor),
          [=](int64_t step) {
            const auto now = static_cast<double>(step);
            if (now <= peak) return annealed(options.anneal, options.initial_factor, 1, now, peak);
            return annealed(options.anneal, 1, options.final_factor, now - peak, last - peak);
          }};
}

Schedule cosine_decay(int64_t total_steps, double final_factor) {
  detail::require_at_least("cosine_decay", "total_steps", total_steps, 1);
  detail::require_not_negative("cosine_decay", "final_factor", final_factor);
  return {fmt::format("cosine_decay of {} steps to {}", total_steps, final_factor),
          [=](int64_t step) {
            return annealed(Anneal::cosine, 1, final_factor, static_cast<double>(step),
                            static_cast<double>(total_steps));
          }};
}

Schedule step_decay(int64_t period, double factor) {
  detail::require_at_least("step_decay", "period", period, 1);
  detail::require_not_negative("step_decay", "factor", factor);
  return {fmt::format("step_decay by {} every {} steps", factor, period), [=](int64_t step) {
            const int64_t periods = step / period;
            return std::pow(factor, periods);
          }};
}

Schedule warm_up(int64_t steps, const Schedule& then) {
  detail::require_at_least("warm_up", "steps", steps, 0);
  return {fmt::format("warm_up of {} steps, then {}", steps, then.description()),
          [=](int64_t step) {
            if (step >= steps) return then(step - steps);
            return then(0) * static_cast<double>(step + 1) / static_cast<double>(steps);
          }};
}

}  // namespace spool
