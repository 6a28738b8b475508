#include <spool/profiler.h>

#include <algorithm>
#include <cmath>

#include "autograd/op/observer.h"
#include "core/fail.h"

namespace spool {
namespace {

bool holds_nan(const Tensor& x) {
  return is_floating(x.dtype()) &&
         std::ranges::any_of(x.to_vector<float>(), [](float value) { return std::isnan(value); });
}

// An infinity is as lasting in a parameter or its moments as a NaN.
void require_finite_update(const detail::OpCall& step) {
  const auto is_finite = [](const Tensor& x) {
    return std::ranges::all_of(x.to_vector<double>(), [](double v) { return std::isfinite(v); });
  };
  for (std::size_t i = 0; i < step.outputs.size(); ++i) {
    const char* const culprit = !is_finite(step.inputs[2 * i + 1]) ? "gradient"
                                : !is_finite(step.inputs[2 * i])   ? "value"
                                : !is_finite(step.outputs[i])      ? "new value"
                                                                   : nullptr;
    if (!culprit) continue;
    detail::fail(step.name, "the {} of '{}' holds a NaN or an infinity, so no step was taken",
                 culprit, step.updated_names[i]);
  }
}

class NanObserver final : public detail::OpObserver {
  bool may_refuse() const override { return true; }

  void observe(const detail::OpCall& call, detail::FunctionRef<void()> run) override {
    if (!call.updated_names.empty()) {
      run();
      require_finite_update(call);
      return;
    }
    // Looked at first, because the op may overwrite an input.
    const auto tainted = std::ranges::find_if(call.inputs, holds_nan);
    run();
    if (std::ranges::none_of(call.outputs, holds_nan)) return;
    const char* const rule = detail::this_thread().backward_of;
    const std::string pass =
        rule ? fmt::format("in the gradient of {}", rule) : "in the forward pass";
    if (tainted != call.inputs.end()) {
      detail::fail(call.name,
                   "{}, input {} ({}) already held a NaN that no watched op made; check the data "
                   "and parameters",
                   pass, tainted - call.inputs.begin(), tainted->spec());
    }
    std::string inputs;
    for (const Tensor& x : call.inputs) inputs += fmt::format(" {}", x.spec());
    detail::fail(call.name, "it made the first NaN, {}, from inputs{}", pass,
                 inputs.empty() ? " (none)" : inputs);
  }
};

}  // namespace

NanDetector::NanDetector() : observer_(std::make_unique<NanObserver>()) {}

NanDetector::~NanDetector() = default;

}  // namespace spool
