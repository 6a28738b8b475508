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

class NanObserver final : public detail::OpObserver {
  void observe(const detail::OpCall& call, detail::FunctionRef<void()> run) override {
    if (call.type.require_finite) {
      // These copies keep the op from overwriting its inputs.
      const std::vector<Tensor> inputs(call.inputs.begin(), call.inputs.end());
      run();
      call.type.require_finite(call.op, inputs, call.outputs);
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
      detail::fail(call.type.name,
                   "{}, input {} ({}) already held a NaN that no watched op made; check the data "
                   "and parameters",
                   pass, tainted - call.inputs.begin(), tainted->spec());
    }
    std::string inputs;
    for (const Tensor& x : call.inputs) inputs += fmt::format(" {}", x.spec());
    detail::fail(call.type.name, "it made the first NaN, {}, from inputs{}", pass,
                 inputs.empty() ? " (none)" : inputs);
  }
};

}  // namespace

NanDetector::NanDetector() : observer_(std::make_unique<NanObserver>()) {}

NanDetector::~NanDetector() = default;

}  // namespace spool
