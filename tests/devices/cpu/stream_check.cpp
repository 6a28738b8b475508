#include "tests/devices/cpu/stream_check.h"

#include <hwy/targets.h>
#include <spool/math.h>
#include <spool/transforms.h>

namespace spool::testing {

Tolerance rounding_of_sums(DType dtype) {
  return dtype == DType::f32 ? Tolerance{2e-5, 1e-4} : Tolerance{1e-12, 1e-11};
}

std::vector<Tensor> values_and_gradients(const Function& f, const std::vector<Tensor>& inputs) {
  auto [results, pullback] = vjp(f, inputs);
  const Tensor y = results.front();
  if (!is_floating(y.dtype())) return results;
  for (const Tensor& gradient : pullback(std::vector{random_tensor(y.shape(), 99, y.dtype())})) {
    results.push_back(gradient);
  }
  return results;
}

void check_against_portable(const Function& f, const std::vector<Tensor>& inputs,
                            const std::string& paths, Tolerance tolerance) {
  std::vector<Tensor> expected;
  with_portable_kernels([&] { expected = values_and_gradients(f, inputs); });
  for_each_simd_target([&] {
    Tensor untracked;
    const std::string taken = paths_taken([&] { untracked = f(inputs).front(); });
    if ((hwy::SupportedTargets() & (HWY_SCALAR | HWY_EMU128)) != 0) {
      CHECK(taken.find("portable") != std::string::npos);
      return;
    }
    CHECK((paths.empty() ? taken.find("portable") == std::string::npos : taken == paths));
    const std::vector<Tensor> actual = values_and_gradients(f, inputs);
    CHECK(has_same_bits(untracked, actual.front()));
    for (size_t i = 0; i < expected.size(); ++i) {
      INFO("result ", i);
      CHECK(is_close(actual[i], expected[i], tolerance));
    }
  });
}

void check_bits_across_threads(const Function& f, const std::vector<Tensor>& inputs) {
  std::vector<Tensor> expected;
  with_threads(1, [&] { expected = values_and_gradients(f, inputs); });
  for (const int threads : {2, 3, 8}) {
    with_threads(threads, [&] {
      const std::vector<Tensor> actual = values_and_gradients(f, inputs);
      for (size_t i = 0; i < expected.size(); ++i) {
        INFO(threads, " threads, result ", i);
        CHECK(has_same_bits(actual[i], expected[i]));
      }
    });
  }
}

Tensor tensor_of_ties(const Shape& shape, uint64_t seed, DType dtype) {
  return floor(random_tensor(shape, seed, dtype, -2, 3));
}

}  // namespace spool::testing
