#include <unistd.h>

#include <thread>

#include "core/tensor_access.h"
#include "devices/gpu_loader.h"
#include "tests/devices/cuda/compare.h"
#include "tests/support/paths.h"

namespace spool::testing {
namespace {

/// Asks the system, which reports an error where a plain read would crash.
bool host_can_read(const Tensor& x) {
  std::array<int, 2> ends{};
  REQUIRE(pipe(ends.data()) == 0);
  const bool readable = write(ends[1], detail::TensorAccess::data(x), 1) == 1;
  for (const int end : ends) close(end);
  return readable;
}

TEST_CASE("the host cannot touch a simulated GPU's memory") {
  CHECK(host_can_read(ones({8})));
  CHECK_FALSE(host_can_read(ones({8}, {.device = simulated_gpu()})));
}

TEST_CASE("a simulated GPU cannot touch the host's memory") {
  float on_host = 1;
  const kernels::Fill fill{DType::f32, 1, 0, &on_host};
  CHECK_THROWS_AS(kernels::launch(simulated_gpu(), fill), std::logic_error);
  CHECK(on_host == 1);
}

TEST_CASE("every dtype and size survives the round trip") {
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32, DType::f64, DType::i32, DType::i64,
                            DType::u8, DType::boolean}) {
    for (const int64_t count : {0, 1, 1001}) {
      const Tensor x = random_tensor({count}, 1, dtype, 0, 2);
      CHECK(on_gpu(x).device() == gpu_under_test());
      CHECK(has_same_bits(to(on_gpu(x), Device::cpu()), x));
    }
  }
}

TEST_CASE("uploads outlast their sources, and may lap the staging memory" *
          doctest::test_suite("full size")) {
  Tensor total = zeros({1}, {.device = gpu_under_test()});
  for (int i = 1; i <= 1000; ++i) total += on_gpu(full({1}, i));
  CHECK(has_values(total, {500500}));

  const Tensor large = random_tensor({(3 << 20) + 5}, 1, DType::u8, 0, 256);
  CHECK(has_same_bits(on_gpu(large), large));
}

TEST_CASE("a gradient follows `to` back across the CPU and two GPUs") {
  const Function f = [](const Tensor& x) {
    const Tensor first = on_gpu(x * 2);
    return sum(to(first * first, simulated_gpu(1)));
  };
  const Tensor gradient = grad(f)(tensor<float>({1, 2, 3}));
  CHECK(gradient.device() == Device::cpu());
  CHECK(has_values(gradient, {8, 16, 24}));
}

TEST_CASE("an op refuses inputs on different devices, and the host a GPU's values") {
  const Tensor x = on_gpu(ones({2}));
  const std::string name = to_string(x.device());
  CHECK_REFUSED(x + ones({2}), "cpu", name);
  CHECK_REFUSED(x + to(x, simulated_gpu(1)), name, to_string(simulated_gpu(1)));
  CHECK_REFUSED(x.values<float>(), name);
}

TEST_CASE("a bad index is reported once, at the next wait, and the GPU carries on") {
  const Tensor x = on_gpu(tensor<float>({1, 2, 3}));
  const Tensor taken = take(x, on_gpu(tensor<int64_t>({2, 7, -1})));
  take(x, on_gpu(tensor<int64_t>({9})));
  CHECK_REFUSED(taken.to_vector<float>(), "take", "index 7", "position 1", "below 3");
  CHECK(has_values(taken, {3, 0, 0}));

  cross_entropy(reshape(x, {1, 3}), on_gpu(tensor<int64_t>({3})));
  CHECK_REFUSED(synchronize(x.device()), "cross_entropy", "label 3");

  scatter_add(x, on_gpu(tensor<int64_t>({0, INT64_MAX, INT64_MIN})), x);
  CHECK_REFUSED(synchronize(x.device()), "scatter_add", "position 1");

  max_pool_grad_with_argmax(reshape(x, {1, 1, 3, 1}),
                            on_gpu(tensor<int64_t>({0, 5, 4}, {1, 1, 3, 1})), {1, 1, 6, 1},
                            {.window = {1, 2}});
  CHECK_REFUSED(synchronize(x.device()), "argmax 5", "outside its window");
  CHECK_NOTHROW(synchronize(x.device()));
}

TEST_CASE("out of memory says what was asked for and what is held") {
  const Device gpu = gpu_under_test();
  const Tensor held = ones({1000}, {.device = gpu});
  const auto a_tebibyte = [&] { return zeros({int64_t{1} << 38}, {.device = gpu}); };
  CHECK_THROWS_AS(a_tebibyte(), OutOfMemory);
  CHECK_REFUSED(a_tebibyte(), to_string(gpu), "1099511627776",
                std::to_string(memory_stats(gpu).live_bytes));
  CHECK(has_values(sum(held), {1000}));
}

TEST_CASE("freed GPU memory is reused, and given back on request") {
  const Device gpu = gpu_under_test();
  ones({12345}, {.device = gpu});
  const MemoryStats before = memory_stats(gpu);
  CHECK(before.cached_bytes >= 12345 * 4);
  ones({12345}, {.device = gpu});
  CHECK(memory_stats(gpu).system_allocations == before.system_allocations);

  const Tensor total = sum(ones({12345}, {.device = gpu}));
  // The sum is still queued when the memory that it reads goes.
  empty_cache(gpu);
  CHECK(memory_stats(gpu).cached_bytes == 0);
  CHECK(has_values(total, {12345}));
}

TEST_CASE("a GPU keeps idle blocks far beyond its peak, unless the user sets a limit") {
  const Device gpu = simulated_gpu(1);
  const detail::ScopedValue only_tracing(simulation().computes, false);
  kernels::backend(gpu).memory().start_afresh();
  // In MiB. Each has a size class of its own.
  for (const int64_t size : {32, 40, 48, 56, 64}) zeros({size << 18}, {.device = gpu});
  CHECK(memory_stats(gpu).cached_bytes == 240 << 20);
  set_cache_limit(64 << 20, gpu);
  CHECK(memory_stats(gpu).cached_bytes == 64 << 20);
  set_cache_limit(-1, gpu);
  empty_cache(gpu);
}

TEST_CASE("threads share a GPU") {
  std::array<double, 4> totals{};
  {
    std::array<std::jthread, 4> threads;
    for (std::size_t t = 0; t < totals.size(); ++t) {
      threads[t] = std::jthread([&totals, t] {
        for (int i = 0; i < 20; ++i) {
          const Tensor x = on_gpu(full({8, 16}, static_cast<double>(t)));
          totals[t] += sum(matmul(x, transpose(x))).item();
        }
      });
    }
  }
  CHECK(totals == std::array<double, 4>{0, 20480, 4 * 20480, 9 * 20480});
}

TEST_CASE("asking for a GPU that is not there says what is missing") {
  const Device absent = Device::cuda(999);
  const DeviceStatus status = device_status(absent);
  CHECK_FALSE(status.available);
  CHECK_REFUSED(zeros({1}, {.device = absent}), "cuda:999", "is missing", status.description);
  CHECK(gpu_count() < 999);
}

TEST_CASE("a module whose cuDNN is not installed says so") {
  CHECK_REFUSED(kernels::load_gpu_module(build_path("tests/devices/cuda/liblacks_cudnn.so")),
                "cuDNN is missing", "LD_LIBRARY_PATH");
  CHECK_REFUSED(kernels::load_gpu_module(source_path("CMakeLists.txt")), "cannot be loaded");
}

}  // namespace
}  // namespace spool::testing
