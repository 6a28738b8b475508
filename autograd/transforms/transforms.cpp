#include <spool/transforms.h>

#include <algorithm>

#include "autograd/op/primitives.h"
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
    for (const Tensor& y : outputs) recording.admit(y);
    recording.close();
  }

  detail::Sweep seeded(const char* caller, const std::vector<Tensor>& cotangents,
                       const detail::Recording* linear_for = nullptr) {
    if (cotangents.size() != outputs.size()) {
      fail(caller, "there are {} cotangents for {} outputs", cotangents.size(), outputs.size());
    }
    detail::Sweep sweep(recording, linear_for);
    for (std::size_t i = 0; i < outputs.size(); ++i) sweep.seed(caller, outputs[i], cotangents[i]);
    return sweep;
  }

  std::vector<Tensor> gradients(const detail::Sweep& sweep) const {
    std::vector<Tensor> result;
    result.reserve(leaves.size());
    for (const Tensor& leaf : leaves) result.push_back(sweep.gradient_or_zeros(leaf));
    return result;
  }

  std::vector<Tensor> pull_back_once(const char* caller, const std::vector<Tensor>& cotangents,
                                     const detail::Recording* linear_for = nullptr) {
    detail::Sweep sweep = seeded(caller, cotangents, linear_for);
    sweep.run_and_free_nodes();
    return gradients(sweep);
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
          trace.pull_back_once("grad", {detail::cotangent_or_one("grad", value, cotangent_)})};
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
            detail::Sweep sweep = trace->seeded("vjp", cotangents);
            sweep.run_and_keep_nodes();
            return trace->gradients(sweep);
          }};
}

std::pair<Tensor, Function> vjp(const Function& f, const Tensor& x) {
  auto [outputs, pullback] = vjp(f, std::vector{x});
  return {only_output("vjp", std::move(outputs)), pullback};
}

std::pair<std::vector<Tensor>, std::vector<Tensor>> jvp(const Function& f,
                                                        const std::vector<Tensor>& inputs,
                                                        const std::vector<Tensor>& tangents) {
  if (tangents.size() != inputs.size()) {
    fail("jvp", "there are {} tangents for {} inputs", tangents.size(), inputs.size());
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (tangents[i].defined() && tangents[i].spec() != inputs[i].spec()) {
      fail("jvp", "tangent {} is {} but its input is {}; shape, dtype and device must match", i,
           tangents[i].spec(), inputs[i].spec());
    }
  }
  // The pullback is linear, so its own pullback, taken anywhere, is the Jacobian.
  Trace forward(f, inputs);
  std::vector<Tensor> origin;
  origin.reserve(forward.outputs.size());
  for (const Tensor& y : forward.outputs) origin.push_back(detail::filled(y.spec(), 0));
  Trace backward(
      [&](const std::vector<Tensor>& cotangents) {
        return forward.pull_back_once("jvp", cotangents, detail::this_thread().innermost);
      },
      std::move(origin));
  return {forward.outputs, backward.pull_back_once("jvp", tangents)};
}

std::pair<Tensor, Tensor> jvp(const Function& f, const Tensor& x, const Tensor& tangent) {
  auto [values, tangents] = jvp(f, std::vector{x}, std::vector{tangent});
  return {only_output("jvp", std::move(values)), std::move(tangents.front())};
}

}  // namespace spool
