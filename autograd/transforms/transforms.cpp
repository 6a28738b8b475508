#include <spool/transforms.h>

#include <algorithm>

#include "autograd/tape/sweep.h"
#include "core/fail.h"

namespace spool {

using detail::fail;
using detail::only_output;

void detail::throw_argument_count(std::size_t count) {
  fail("function", "it cannot be called with {} tensors; check how many its parameters take",
       count);
}

Tensor detail::only_output(const char* caller, std::vector<Tensor> outputs) {
  if (outputs.size() != 1) {
    fail(caller,
         "one result was expected but there are {}; to get several, pass the inputs as a "
         "vector, as in f({{a, b}})",
         outputs.size());
  }
  return std::move(outputs.front());
}

namespace {

/// One call of a function, recorded.
struct Trace {
  detail::Recording recording;
  std::vector<Tensor> leaves;  ///< Without their values.
  std::vector<Tensor> outputs;

  Trace(const Function& f, std::vector<Tensor> inputs) {
    for (Tensor& x : inputs) {
      if (is_floating(x.dtype())) x = recording.watch(x);
      leaves.push_back(detail::TensorAccess::without_values(x));
    }
    outputs = f(inputs);
    if (!std::ranges::all_of(outputs, &Tensor::defined)) detail::throw_undefined_tensor();
    for (const Tensor& y : outputs) {
      recording.require_within_reach(y);
      recording.admit(y);
    }
    recording.close();
  }

  /// With `is_last`, the nodes are freed on the way.
  std::vector<Tensor> pull_back(const char* caller, const std::vector<Tensor>& cotangents,
                                bool is_last) {
    if (cotangents.size() != outputs.size()) {
      fail(caller, "there are {} cotangents for {} outputs", cotangents.size(), outputs.size());
    }
    detail::Sweep sweep(recording);
    for (std::size_t i = 0; i < outputs.size(); ++i) sweep.seed(caller, outputs[i], cotangents[i]);
    is_last ? sweep.run_and_free_nodes() : sweep.run_and_keep_nodes();
    std::vector<Tensor> gradients;
    gradients.reserve(leaves.size());
    for (const Tensor& leaf : leaves) gradients.push_back(sweep.gradient_or_zeros(leaf));
    return gradients;
  }
};

}  // namespace

std::pair<Tensor, std::vector<Tensor>> ValueAndGrad::operator()(
    const std::vector<Tensor>& inputs) const {
  Trace trace(f_, inputs);
  if (trace.outputs.size() != 1) {
    fail("grad", "the function gives {} tensors, not one; use vjp", trace.outputs.size());
  }
  const Tensor& value = trace.outputs.front();
  return {value,
          trace.pull_back("grad", {detail::cotangent_or_one("grad", value, cotangent_)}, true)};
}

std::pair<Tensor, Tensor> ValueAndGrad::operator()(const Tensor& x) const {
  auto [value, gradients] = (*this)(std::vector{x});
  return {std::move(value), std::move(gradients.front())};
}

ValueAndGrad value_and_grad(const Function& f, const Tensor& cotangent) { return {f, cotangent}; }

Function grad(const Function& f, const Tensor& cotangent) {
  return [both = value_and_grad(f, cotangent)](const std::vector<Tensor>& inputs) {
    return both(inputs).second;
  };
}

std::pair<std::vector<Tensor>, Function> vjp(const Function& f, const std::vector<Tensor>& inputs) {
  const auto trace = std::make_shared<Trace>(f, inputs);
  std::vector<Tensor> outputs = trace->outputs;
  for (Tensor& y : trace->outputs) y = detail::TensorAccess::without_values(y);
  return {std::move(outputs), [trace](const std::vector<Tensor>& cotangents) {
            return trace->pull_back("vjp", cotangents, false);
          }};
}

std::pair<Tensor, Function> vjp(const Function& f, const Tensor& x) {
  auto [outputs, pullback] = vjp(f, std::vector{x});
  return {only_output("vjp", std::move(outputs)), pullback};
}

}  // namespace spool
