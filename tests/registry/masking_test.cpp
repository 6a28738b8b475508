// Plants a NaN or an infinity in each sample and drops every output that it reaches. What is left
// must have the derivatives that it has on the clean input.
#include <spool/spool.h>

#include <cmath>

#include "tests/support/check.h"
#include "tests/support/dice.h"
#include "tests/support/kernel_choice.h"
#include "tests/support/op_samples.h"

namespace spool::testing::masking {
namespace {

using Tensors = std::vector<Tensor>;

Tensor random_like(const Tensor& x, uint64_t seed) {
  return to(random_tensor(x.shape(), seed, x.dtype()), x.device());
}

Tensor with_element(const Tensor& x, int64_t position, double value) {
  std::vector<double> values = x.to_vector<double>();
  values[position] = value;
  return to(cast(tensor(values, x.shape()), x.dtype()), x.device());
}

Tensors floating_outputs(const Function& f, const Tensors& inputs) {
  Tensors outputs = f(inputs);
  std::erase_if(outputs, [](const Tensor& y) { return !is_floating(y.dtype()); });
  return outputs;
}

/// The gradient of a loss on `f`, that gradient's own gradient, and f's jvp.
Tensors derivatives(const Function& f, const Tensors& inputs) {
  const Function loss = [&](const Tensors& xs) {
    Tensor total;
    for (const Tensor& y : f(xs)) {
      // The sine makes each cotangent depend on the inputs.
      const Tensor term = sum(sin(y) * random_like(y, 1));
      total = total.defined() ? total + term : term;
    }
    return Tensors{total};
  };
  Tensors directions;
  for (const Tensor& x : inputs) directions.push_back(random_like(x, 2 + directions.size()));
  auto [results, pullback] = vjp(grad(loss), inputs);
  for (const Tensors& more : {pullback(directions), jvp(f, inputs, directions).second}) {
    results.insert(results.end(), more.begin(), more.end());
  }
  return results;
}

/// Returns whether the planted value both reached an output and spared one.
bool check_dropped(const Function& f, const Tensors& clean, const Tensors& planted) {
  Tensors spared;
  try {
    spared = floating_outputs(f, planted);
    synchronize(device_under_test());  // A GPU refuses late.
  } catch (const Error&) {
    return false;  // An op such as solve may refuse the value.
  }
  const Tensors usual = floating_outputs(f, clean);
  bool reached_some = false;
  bool spared_some = false;
  for (std::size_t i = 0; i < spared.size(); ++i) {
    spared[i] = equal(spared[i], usual[i]);
    reached_some |= !all(spared[i]).item<bool>();
    spared_some |= any(spared[i]).item<bool>();
  }
  const Function rest = [&](const Tensors& inputs) {
    Tensors outputs = floating_outputs(f, inputs);
    for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i] = where(spared[i], outputs[i], 0);
    return outputs;
  };
  const Tolerance rounding =
      clean[0].dtype() == DType::f32 ? Tolerance{1e-4, 1e-5} : Tolerance{1e-10, 1e-12};
  const Tensors actual = derivatives(rest, planted);
  const Tensors expected = derivatives(rest, clean);
  for (std::size_t i = 0; i < actual.size(); ++i) {
    CHECK_MESSAGE(is_close(actual[i], expected[i], rounding), "derivative ", i);
  }
  return reached_some && spared_some;
}

void check_every_sample(Dice dice) {
  int telling = 0;
  for (const OpSample& sample : all_op_samples()) {
    // A user's own rule masks only what it is written to.
    if (sample.label == "custom_gradient") continue;
    if (sample.cpu_only && !device_under_test().is_cpu()) continue;
    for (std::size_t input = 0; input < sample.inputs.size(); ++input) {
      for (const double value : {NAN, INFINITY, -INFINITY}) {
        const DType dtype = dice.flip() ? DType::f32 : DType::f64;
        const int64_t position = dice.between(0, sample.inputs[input].numel() - 1);
        INFO(sample.label, " in ", to_string(dtype), ": ", value, " at ", position, " of input ",
             input);
        Tensors clean;
        for (const Tensor& x : sample.inputs)
          clean.push_back(to(cast(x, dtype), device_under_test()));
        Tensors planted = clean;
        planted[input] = with_element(clean[input], position, value);
        telling += check_dropped(sample.f, clean, planted);
      }
    }
  }
  CHECK(telling > 400);
}

TEST_CASE("what is dropped sends no NaN back through any sample") {
  SUBCASE("tuned") { check_every_sample(Dice(1)); }
  SUBCASE("portable") {
    with_portable_kernels([] { check_every_sample(Dice(2)); });
  }
}

}  // namespace
}  // namespace spool::testing::masking
