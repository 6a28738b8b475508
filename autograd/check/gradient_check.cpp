#include <spool/tape.h>
#include <spool/transforms.h>

#include <cmath>
#include <ostream>

#include "autograd/check/jacobian_check.h"
#include "autograd/check/slope_check.h"
#include "autograd/op/exact_products.h"
#include "autograd/tape/parameter_access.h"
#include "core/settings.h"

namespace spool {
namespace {

void validate(const GradientCheckOptions& options) {
  if (options.order != 1 && options.order != 2) {
    detail::fail("check_gradients", "order is {}, but must be 1 or 2; check grad(f) to go higher",
                 options.order);
  }
  detail::require_not_negative("check_gradients", "step", options.step);
  detail::require_at_least("check_gradients", "directions", options.directions, 0);
  if (std::isnan(options.rtol) || std::isnan(options.atol)) {
    detail::fail("check_gradients", "rtol ({}) and atol ({}) must not be NaN", options.rtol,
                 options.atol);
  }
}

double root_mean_square(const std::vector<double>& values) {
  double total = 0;
  for (const double value : values) total = std::isfinite(value) ? std::hypot(total, value) : total;
  return total / std::sqrt(values.size());
}

/// A gradient that is a difference of terms, as a saturated softmax's is, keeps their rounding
/// however small it gets. Their size is about the outputs' over the input's.
bool is_lost_to_cancellation(const GradientReport& second, const detail::CheckedFunction& first,
                             const std::vector<Tensor>& arguments) {
  double rounding =
      256 * detail::limits_of(second.dtype).epsilon * root_mean_square(first.values());
  for (const int argument : {second.input, second.output}) {
    const double size = root_mean_square(arguments[argument].to_vector<double>());
    if (size > 0) rounding /= size;
  }
  return std::abs(second.analytic - second.numeric) < rounding;
}

/// Checks the pullback, as a function of the inputs and of the cotangents.
GradientReport check_second_order(const Function& f, const detail::CheckedFunction& first,
                                  const GradientCheckOptions& options) {
  std::vector<Tensor> arguments = first.inputs();
  const std::vector<Tensor> cotangents =
      first.cotangents(detail::random_terms(std::ssize(first.values()), ~options.seed));
  for (const Tensor& cotangent : cotangents) {
    if (cotangent.defined()) arguments.push_back(cotangent);
  }
  const Function pullback = [&](const std::vector<Tensor>& given) {
    auto next = given.begin() + std::ssize(first.inputs());
    const std::vector<Tensor> inputs(given.begin(), next);
    std::vector<Tensor> seeds = cotangents;
    for (Tensor& seed : seeds) {
      if (seed.defined()) seed = *next++;
    }
    return vjp(f, inputs).second(seeds);
  };
  GradientReport report = detail::check_jacobian({pullback, arguments}, options);
  report.order = 2;
  if (report.verdict == GradientVerdict::wrong && !report.ignores_cotangent &&
      is_lost_to_cancellation(report, first, arguments)) {
    report.verdict = GradientVerdict::inconclusive;
  }
  return report;
}

GradientReport check_orders(const Function& f, const std::vector<Tensor>& inputs,
                            const GradientCheckOptions& options) {
  const detail::CheckedFunction checked(f, inputs);
  GradientReport first = detail::check_jacobian(checked, options);
  if (options.order == 1 || first.verdict == GradientVerdict::wrong) return first;
  GradientReport second = check_second_order(f, checked, options);
  const bool second_is_worse = detail::severity(second.verdict) > detail::severity(first.verdict);
  GradientReport worse = second_is_worse || first.passed() ? second : first;
  worse.max_error = std::fmax(first.max_error, second.max_error);
  return worse;
}

std::string describe_verdict(const GradientReport& report) {
  if (report.passed()) {
    return fmt::format("gradients agree to order {}; the largest error is {:.3g}", report.order,
                       report.max_error);
  }
  const auto at = [](const Ints& index) { return index.empty() ? "" : " at " + to_string(index); };
  const std::string input =
      report.input_name.empty() ? fmt::format("input {}", report.input) : report.input_name;
  const std::string entry =
      fmt::format("of order {} for {}{}", report.order, input, at(report.input_index));
  if (report.ignores_cotangent) {
    return fmt::format("wrong gradient {}: a rule ignores its cotangent, and gives {:.9g} for 0",
                       entry, report.analytic);
  }
  const std::string values =
      fmt::format("{}, output {}{}: analytic {:.9g}, numeric {:.9g}", entry, report.output,
                  at(report.output_index), report.analytic, report.numeric);
  if (report.verdict == GradientVerdict::wrong) return "wrong gradient " + values;
  return fmt::format("{} the gradient {}{}",
                     report.verdict == GradientVerdict::not_smooth
                         ? "a kink, tie or overflow hides"
                         : fmt::format("{} cannot decide", report.dtype),
                     values, report.dtype == DType::f32 ? "; check it in f64" : "");
}

}  // namespace

GradientReport check_gradients(const Function& f, const std::vector<Tensor>& inputs,
                               const GradientCheckOptions& options) {
  validate(options);
  const detail::RecordingPause unrecorded;
  const Function repeatable = [&f](const std::vector<Tensor>& arguments) {
    const detail::Journal discards_changes(detail::Journal::Entries{});
    return f(arguments);
  };
  const detail::ExactProducts exact;
  GradientReport report = check_orders(repeatable, inputs, options);
  report.ignored_bf16 = exact.has_overruled();
  return report;
}

GradientReport check_gradients(const Function& f, const Tensor& x,
                               const GradientCheckOptions& options) {
  return check_gradients(f, std::vector{x}, options);
}

GradientReport check_gradients(const Function& f, const std::vector<Parameter>& parameters,
                               const GradientCheckOptions& options) {
  std::vector<Tensor> values;
  values.reserve(parameters.size());
  for (const Parameter& parameter : parameters) values.push_back(parameter.value());
  const auto with_values = [&](const std::vector<Tensor>& given) {
    const detail::Journal substitution(detail::Journal::Entries{});
    // Not by `assign`, which would detach them.
    for (std::size_t i = 0; i < given.size(); ++i) detail::hold(parameters[i])->value = given[i];
    return f(std::vector<Tensor>{});
  };
  GradientReport report = check_gradients(with_values, values, options);
  if (report.input < std::ssize(parameters)) report.input_name = parameters[report.input].name();
  return report;
}

std::string to_string(const GradientReport& report) {
  return describe_verdict(report) + (report.ignored_bf16 ? " (its bf16 products ran in f32)" : "");
}

std::ostream& operator<<(std::ostream& out, const GradientReport& report) {
  return out << to_string(report);
}

}  // namespace spool
