#include "tests/devices/cuda/simulator/conformance.h"

#include "tests/devices/cuda/compare.h"
#include "tests/support/op_samples.h"

namespace spool::testing {
namespace {

TEST_CASE("a GPU passes every conformance case with its tuned kernels") {
  CHECK(passes_conformance_cases(gpu_under_test()));
}

TEST_CASE("a GPU passes every conformance case with the portable kernels") {
  with_portable_kernels([] { CHECK(passes_conformance_cases(gpu_under_test())); });
}

TEST_CASE("every op and its gradient agree with the CPU's, and repeat") {
  for (const OpSample& sample : all_op_samples()) {
    if (sample.cpu_only) continue;
    for (const DType dtype : {DType::f32, DType::f64}) {
      INFO(sample.label, " in ", to_string(dtype));
      Tensors inputs = sample.inputs;
      for (Tensor& x : inputs) {
        if (is_floating(x.dtype())) x = cast(x, dtype);
      }
      const Tolerance tolerance =
          dtype == DType::f32 ? Tolerance{1e-4, 1e-5} : default_tolerance(dtype);
      CHECK(gpu_matches_cpu(sample.f, inputs, tolerance));
      CHECK(gpu_repeats(sample.f, inputs));
    }
  }
}

/// What crosses between the host and the GPU while `f` runs, and then its first and second
/// gradients.
struct Traffic {
  int64_t waits;
  int64_t uploaded_bytes;
};

Traffic traffic_of(const Function& f, Tensors inputs) {
  for (Tensor& x : inputs) x = to(x, simulated_gpu());
  const auto pulled_back = [](const Function& g) -> Function {
    return [g](const Tensors& at) {
      const auto [outputs, pullback] = vjp(g, at);
      Tensors cotangents;
      for (const Tensor& y : outputs) {
        cotangents.push_back(y.defined() && is_floating(y.dtype()) ? y : Tensor());
      }
      return pullback(cotangents);
    };
  };
  const Simulation before = simulation();
  pulled_back(pulled_back(f))(inputs);
  return {simulation().waits - before.waits, simulation().uploaded_bytes - before.uploaded_bytes};
}

TEST_CASE("a detour through the host is seen, either way and in a backward pass too") {
  const auto weighted = [](const Tensor& x) { return x * to(ones({3}), x.device()); };
  CHECK(traffic_of(weighted, {ones({3})}).uploaded_bytes == 12);
  const auto leaves_gpu = [](const Tensor& x) { return to(x, Device::cpu()); };
  CHECK(traffic_of(leaves_gpu, {ones({3})}).waits > 0);
  CHECK(traffic_of(leaves_gpu, {ones({3})}).uploaded_bytes > 0);
}

TEST_CASE("no op takes a detour through the host") {
  // How many i64 indices start on the host: a sample's own, or a table made from the shapes alone.
  const std::map<std::string, int64_t> host_indices = {{"take", 3},
                                                       {"take_along_axis", 3},
                                                       {"scatter_add", 3},
                                                       {"cross_entropy", 3},
                                                       {"cross_entropy's gradient", 3},
                                                       {"resize_nearest", 9},
                                                       {"adaptive_max_pool", 15}};
  for (const OpSample& sample : all_op_samples()) {
    if (sample.cpu_only || sample.label == "to") continue;
    INFO(sample.label);
    const Traffic traffic = traffic_of(sample.f, sample.inputs);
    CHECK(traffic.waits == 0);
    const auto allowed = host_indices.find(sample.label);
    CHECK(traffic.uploaded_bytes <= (allowed == host_indices.end() ? 0 : 8 * allowed->second));
  }
}

TEST_CASE("linear algebra is refused on a GPU") {
  CHECK_REFUSED(inverse(on_gpu(eye(2))), "inverse", "CPU");
}

}  // namespace
}  // namespace spool::testing
