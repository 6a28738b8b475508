// Walks the registry: every op has a sample, and every sample is checked in every way.
#include <spool/spool.h>

#include <set>

#include "tests/registry/samples.h"
#include "tests/registry/small_step.h"
#include "tests/support/check.h"
#include "tests/support/kernel_choice.h"
#include "tests/support/op_samples.h"
#include "tests/support/paths.h"

namespace spool::testing {
namespace {

std::vector<std::size_t> floating_positions(const Tensors& inputs) {
  std::vector<std::size_t> positions;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (is_floating(inputs[i].dtype())) positions.push_back(i);
  }
  return positions;
}

/// The sample as a function of only the inputs at `positions`; the rest are constants.
Function restricted(const OpSample& sample, const std::vector<std::size_t>& positions) {
  return [sample, positions](const Tensors& given) {
    Tensors inputs = sample.inputs;
    for (std::size_t i = 0; i < positions.size(); ++i) inputs[positions[i]] = given[i];
    return sample.f(inputs);
  };
}

Tensors outputs_and_gradients(const OpSample& sample, DType dtype, Device device) {
  Tensors inputs;
  for (const Tensor& x : sample.inputs) {
    inputs.push_back(to(is_floating(x.dtype()) ? cast(x, dtype) : x, device));
  }
  auto [results, pullback] = vjp(sample.f, inputs);
  const Tensors gradients = pullback(cotangents_for(results));
  results.insert(results.end(), gradients.begin(), gradients.end());
  return results;
}

void check_gradients_of(const Function& f, const Tensors& inputs, int directions) {
  const GradientReport report = check_gradients(f, inputs, {.order = 2, .directions = directions});
  CHECK_MESSAGE(report.passed(), to_string(report));
}

TEST_CASE("every registered op is run by a sample or a training step, and no other is") {
  const Profiler profiler;
  for (const OpSample& sample : all_op_samples()) sample.f(sample.inputs);
  SmallStep{}(ones({3, 6, 6, 2}), tensor<int64_t>({0, 1, 2}));
  std::set<std::string> seen;
  for (const OpProfile& profile : profiler.ops()) seen.insert(profile.op);
  for (const std::string& op : registered_ops()) CHECK_MESSAGE(seen.erase(op) == 1, op);
  for (const std::string& op : seen) FAIL_CHECK(op, " is in no family's list");
}

TEST_CASE("every registered op is in the reference") {
  const std::string reference = read_file(source_path("docs/ops.md"));
  for (const std::string& op : registered_ops()) {
    CHECK_MESSAGE(reference.find('`' + op + '`') != std::string::npos, op);
  }
}

TEST_CASE("every sample's gradients match finite differences to second order") {
  for (const OpSample& sample : samples_on_device()) {
    INFO(sample.label);
    const GradientReport whole_jacobian = check_gradients(sample.f, sample.inputs);
    CHECK_MESSAGE(whole_jacobian.passed(), to_string(whole_jacobian));
    check_gradients_of(sample.f, sample.inputs, 3);
  }
}

TEST_CASE("the gradients are right for each subset of the inputs") {
  for (const OpSample& sample : samples_on_device()) {
    const std::vector<std::size_t> floating = floating_positions(sample.inputs);
    for (unsigned subset = 1; subset + 1 < 1U << floating.size(); ++subset) {
      INFO(sample.label, ", subset ", subset);
      std::vector<std::size_t> positions;
      Tensors inputs;
      for (std::size_t i = 0; i < floating.size(); ++i) {
        if ((subset >> i & 1U) == 0) continue;
        positions.push_back(floating[i]);
        inputs.push_back(sample.inputs[floating[i]]);
      }
      check_gradients_of(restricted(sample, positions), inputs, 2);
    }
  }
}

TEST_CASE("the gradients are right with one tensor passed twice") {
  int pairs = 0;
  for (const OpSample& sample : samples_on_device()) {
    const std::vector<std::size_t> floating = floating_positions(sample.inputs);
    for (const std::size_t first : floating) {
      for (const std::size_t second : floating) {
        const Tensor& a = sample.inputs[first];
        const Tensor& b = sample.inputs[second];
        if (first >= second || a.spec() != b.spec()) continue;
        INFO(sample.label, ", inputs ", first, " and ", second);
        const Function both = restricted(sample, {first, second});
        // The more positive of the two suits both places: logarithms and variances need that.
        const Tensor x = min(a).item() > min(b).item() ? a : b;
        check_gradients_of([&](const Tensor& t) { return both({t, t}); }, {x}, 2);
        ++pairs;
      }
    }
  }
  CHECK(pairs > 20);
}

TEST_CASE("jvp is the adjoint of vjp for every sample") {
  const auto dot = [](const Tensors& as, const Tensors& bs) {
    double total = 0;
    for (std::size_t i = 0; i < as.size(); ++i) {
      if (as[i].defined()) total += sum(as[i] * bs[i]).item();
    }
    return total;
  };
  for (const OpSample& sample : samples_on_device()) {
    INFO(sample.label);
    const Tensors tangents = cotangents_for(sample.inputs);
    const auto [outputs, pushed] = jvp(sample.f, sample.inputs, tangents);
    const Tensors cotangents = cotangents_for(outputs);
    const Tensors pulled = vjp(sample.f, sample.inputs).second(cotangents);
    CHECK(dot(cotangents, pushed) == doctest::Approx(dot(tangents, pulled)).epsilon(1e-10));
  }
}

TEST_CASE("tuned kernels agree with the CPU's portable ones on each SIMD target") {
  for (const OpSample& sample : samples_on_device()) {
    for (const DType dtype : {DType::f32, DType::f64}) {
      INFO(sample.label, " in ", to_string(dtype));
      const Tolerance rounding =
          dtype == DType::f32 ? Tolerance{2e-5, 1e-5} : Tolerance{1e-11, 1e-12};
      Tensors expected;
      with_portable_kernels(
          [&] { expected = outputs_and_gradients(sample, dtype, Device::cpu()); });
      for_each_simd_target([&] {
        const Tensors actual = outputs_and_gradients(sample, dtype, device_under_test());
        for (std::size_t i = 0; i < actual.size(); ++i) {
          CHECK_MESSAGE(is_close(actual[i], expected[i], rounding), "result ", i);
        }
      });
    }
  }
}

}  // namespace
}  // namespace spool::testing
