// The real cuDNN plans, for a described H100, each convolution that a simulated GPU was asked for.
#include <spool/spool.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "autograd/op/thread_state.h"
#include "bench/workload.h"
#include "devices/backend.h"
#include "devices/cuda/conv_plan.h"
#include "devices/gpu_loader.h"
#include "tests/devices/cuda/conv_cases.h"
#include "tests/devices/cuda/module/h100.h"
#include "tests/devices/cuda/simulator/conformance.h"
#include "tests/devices/cuda/simulator/simulator.h"
#include "tests/support/paths.h"

namespace spool::testing {
namespace {

using cuda::ConvProblem;
using Problems = std::set<ConvProblem>;

std::optional<cuda::ConvPlan> plan_for_h100(const ConvProblem& problem) {
  return cuda::plan_conv(problem, h100());
}

/// The engine, with its settings.
std::string serialized(const cuda::ConvPlan& plan) {
  const auto read = [&](int64_t capacity, char* text) {
    return plan.execution_plan.read(CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
                                    capacity, text);
  };
  std::string text(read(0, nullptr), '\0');
  read(std::ssize(text), text.data());
  REQUIRE(text.find("engineId") != std::string::npos);
  return text;
}

std::string describe(const ConvProblem& problem) {
  const nlohmann::json fields = {{"pass", problem.pass},
                                 {"dtype", to_string(problem.dtype)},
                                 {"tf32", problem.tf32},
                                 {"x", problem.x.dims},
                                 {"w", problem.w.dims},
                                 {"y", problem.y.dims},
                                 {"pad_before", problem.pad_before},
                                 {"pad_after", problem.pad_after},
                                 {"strides", problem.strides},
                                 {"dilations", problem.dilations}};
  return fields.dump();
}

bool has_note(const cuda::ConvPlan& plan, cudnnBackendNumericalNote_t note) {
  return std::ranges::count(plan.numerical_notes, note) > 0;
}

Problems problems_of(detail::FunctionRef<void()> work) {
  simulation().convolutions.clear();
  simulation().portable_convolutions = 0;
  work();
  CHECK(simulation().portable_convolutions == 0);
  REQUIRE_FALSE(simulation().convolutions.empty());
  return simulation().convolutions;
}

/// Returns how many of the plans use tensor cores.
int64_t check_plans(const Problems& problems) {
  int64_t on_tensor_cores = 0;
  for (const ConvProblem& problem : problems) {
    INFO(describe(problem));
    const auto plan = plan_for_h100(problem);
    CHECK(plan.has_value());
    if (!plan) continue;
    CHECK_FALSE(has_note(*plan, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC));
    const auto again = plan_for_h100(problem);
    CHECK((again && serialized(*again) == serialized(*plan)));
    if (has_note(*plan, CUDNN_NUMERICAL_NOTE_TENSOR_CORE)) {
      ++on_tensor_cores;
      CHECK((problem.tf32 || problem.dtype == DType::f64));
    }
  }
  MESSAGE(problems.size(), " plans, ", on_tensor_cores, " of them on tensor cores");
  return on_tensor_cores;
}

Problems workload_problems() {
  const detail::ScopedValue only_tracing(simulation().computes, false);
  const TensorOptions on_simulator{.device = simulated_gpu()};
  return problems_of([&] {
    for (const bench::Spec& spec : bench::read_specs(source_path("bench/workloads.json"), {})) {
      const std::string op = spec.text("op");
      if (op == "train") bench::training_workload(spec, on_simulator, Precision::f32).run();
      if (op.starts_with("conv")) bench::op_workload(spec, on_simulator, Precision::f32).run();
    }
  });
}

TEST_CASE("cuDNN has a deterministic plan for every convolution of the conformance cases") {
  check_plans(problems_of([] { CHECK(passes_conformance_cases(simulated_gpu())); }));
}

TEST_CASE("cuDNN has a deterministic plan for every convolution of the workloads") {
  // With TF32, cuDNN gets even those that Spool's own tiles otherwise take.
  const detail::ScopedValue tf32(kernels::settings().tf32, true);
  const Problems rounded = workload_problems();
  CHECK(check_plans(rounded) > 0);

  Problems exact;
  for (ConvProblem problem : rounded) {
    problem.tf32 = false;
    exact.insert(problem);
  }
  CHECK(check_plans(exact) == 0);
}

TEST_CASE("cuDNN has a deterministic plan for every kind of geometry, in f32 and f64") {
  check_plans(problems_of([] {
    for (const DType dtype : {DType::f32, DType::f64}) {
      const TensorOptions options{.dtype = dtype, .device = simulated_gpu()};
      for (const ConvCase& one : uneven_convolutions()) {
        const auto f = [&](const Tensor& x, const Tensor& w) {
          return sum(conv(x, w, one.options));
        };
        grad(f)({zeros(one.x, options), zeros(one.filter, options)});
      }
    }
  }));
}

TEST_CASE("cuDNN has a deterministic plan for the convolutions of the start-up check") {
  kernels::Gpu& gpu = kernels::gpu_backend(simulated_gpu(1).index());
  check_plans(problems_of([&] { CHECK(kernels::first_wrong_result(gpu).empty()); }));
}

TEST_CASE("an engine with a known fault is passed over, on the chip that has the fault") {
  ConvProblem problem = common_problem(kernels::ConvPass::input_grad);
  problem.tf32 = true;
  const auto engines = [&](int compute_capability) {
    cuda::PlanTarget target = h100();
    target.compute_capability = compute_capability;
    std::set<int64_t> found;
    for (auto plan = plan_conv(problem, target); plan;
         plan = plan_conv(problem, target, plan->place + 1)) {
      found.insert(plan->engine);
    }
    return found;
  };
  std::set<int64_t> sound = engines(90);
  REQUIRE(sound.erase(58) + sound.erase(63) > 0);
  CHECK(engines(120) == sound);
}

TEST_CASE("cuDNN accepts the arguments of an execution") {
  alignas(16) std::array<float, 16> memory{};
  CHECK_NOTHROW(cuda::bind_buffers({&memory[0], &memory[4], &memory[8]}, &memory[12]));
}

TEST_CASE("a problem that cuDNN refuses is an error that gives its reason") {
  ConvProblem problem = common_problem(kernels::ConvPass::forward);
  ++problem.y.dims[0];
  CHECK_REFUSED(plan_for_h100(problem), "CUDNN_STATUS_BAD_PARAM");
}

}  // namespace
}  // namespace spool::testing
