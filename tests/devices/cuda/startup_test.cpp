// The check that a GPU must pass when it starts.
#include <cmath>

#include "devices/gpu_loader.h"
#include "devices/kernels/conv.h"
#include "devices/kernels/matmul.h"
#include "devices/kernels/normalize.h"
#include "devices/kernels/pool.h"
#include "tests/devices/cuda/compare.h"

namespace spool::testing {
namespace {

/// Passes its work to the GPU under test, and lets `after_kernel` meddle with the results.
class MeddledGpu final : public kernels::Gpu {
 public:
  /// Each is a new device, which lasts as long as the program.
  static MeddledGpu& attach() {
    static int next_index = 2000;
    auto* const gpu = new MeddledGpu(next_index++);
    kernels::attach_gpu(*gpu, /*trusted=*/false);
    return *gpu;
  }

  std::string description() const override { return "a meddled GPU"; }

  template <class T>
  void add(void* array, int64_t index, T change) {
    T* const element = static_cast<T*>(array) + index;
    T value = 0;
    inner_.download(&value, element, sizeof(T));
    value += change;
    inner_.upload(element, &value, sizeof(T));
  }

  std::function<void(kernels::Kernel)> after_kernel = [](kernels::Kernel) {};
  std::vector<std::string> paths;

 private:
  explicit MeddledGpu(int index)
      : Gpu(index), fault_(inner_.allocate(sizeof(kernels::IndexFault))) {
    const kernels::IndexFault none;
    inner_.upload(fault_, &none, sizeof(none));
  }

  void make_current() override {}
  kernels::Path enqueue(kernels::Kernel kernel) override {
    const kernels::Path path = inner_.run(kernel);
    paths.emplace_back(path);
    after_kernel(kernel);
    return path;
  }
  void enqueue_upload(void* to, const void* host, int64_t bytes) override {
    inner_.upload(to, host, bytes);
  }
  void read_back(void* host, const void* from, int64_t bytes) override {
    inner_.download(host, from, bytes);
  }
  kernels::IndexFault* fault_record() override { return static_cast<kernels::IndexFault*>(fault_); }
  void* stream() override { return nullptr; }
  void* system_allocate(int64_t bytes) override { return inner_.allocate(bytes); }
  void system_release(void* block, int64_t bytes) noexcept override {
    inner_.release(block, bytes);
  }

  kernels::Gpu& inner_ = kernels::gpu_backend(gpu_under_test().index());
  void* fault_;
};

void check_refused_for_good(MeddledGpu& gpu, const std::string& op) {
  INFO(op);
  CHECK_REFUSED(ones({1}, {.device = gpu.device()}), to_string(gpu.device()), "is refused",
                "check " + op + " gave", "a meddled GPU");
  gpu.after_kernel = [](kernels::Kernel) { FAIL_CHECK("a refused GPU ran a kernel"); };
  CHECK_REFUSED(ones({1}, {.device = gpu.device()}), op);
  CHECK_FALSE(device_status(gpu.device()).available);
}

template <class Descriptor>
void check_wrong_output(const std::string& op, void* Descriptor::* output, float error = 0.25F) {
  MeddledGpu& gpu = MeddledGpu::attach();
  gpu.after_kernel = [&](kernels::Kernel kernel) {
    if (const auto* found = std::get_if<const Descriptor*>(&kernel))
      gpu.add((*found)->*output, 7, error);
  };
  check_refused_for_good(gpu, op);
}

TEST_CASE("a GPU that gets one element of a convolution wrong is refused, by the pass's name") {
  using kernels::ConvPass;
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const auto& wrong : {std::pair{ConvPass::forward, "conv"},
                              {ConvPass::input_grad, "conv's input gradient"},
                              {ConvPass::filter_grad, "conv's filter gradient"}}) {
      MeddledGpu& gpu = MeddledGpu::attach();
      gpu.after_kernel = [&](kernels::Kernel kernel) {
        const auto* const found = std::get_if<const kernels::Conv*>(&kernel);
        if (!found || (*found)->pass != wrong.first || (*found)->dtype != dtype) return;
        const int64_t last = kernels::ConvCounts(**found).result - 1;
        if (dtype == DType::f32) gpu.add((*found)->result, last, 1.0F);
        if (dtype == DType::f64) gpu.add((*found)->result, last, 1.0);
      };
      check_refused_for_good(gpu, wrong.second + (" in " + std::string(to_string(dtype))));
    }
  }
}

TEST_CASE("a GPU that gets a product, a pool or a batch norm wrong is refused, by the op's name") {
  check_wrong_output("matmul", &kernels::Matmul::y);
  check_wrong_output("matmul", &kernels::Matmul::y, NAN);
  check_wrong_output("max_pool", &kernels::MaxPool::y);
  check_wrong_output("max_pool's gradient", &kernels::WinnerRoute::to);
  check_wrong_output("batch_norm's statistics", &kernels::Moments::variance);
  check_wrong_output("batch_norm", &kernels::Normalize::y);
  check_wrong_output("batch_norm's gradient", &kernels::NormalizeGrad::dx);
  check_wrong_output("batch_norm's gradient", &kernels::NormalizeGrad::dscale);
}

TEST_CASE("a sound GPU passes its check once, on tuned kernels, and no trace is left") {
  for (const bool tf32 : {false, true}) {
    const detail::ScopedValue rounding(kernels::settings().tf32, tf32);
    MeddledGpu& gpu = MeddledGpu::attach();
    const int64_t on_cpu = detail::host_memory().stats().live_bytes;
    detail::host_memory().take_recent_peak();
    const kernels::PathLog log;
    const MemoryStats stats = memory_stats(gpu.device());
    CHECK(std::array{stats.live_bytes, stats.peak_bytes, stats.cached_bytes,
                     stats.system_allocations} == std::array<int64_t, 4>{});
    CHECK(detail::host_memory().take_recent_peak() == on_cpu);
    CHECK(log.paths().empty());
    CHECK(kernels::settings().tf32 == tf32);
    for (const std::string path : {"cudnn", "cublas", tf32 ? "packed" : "tiles", "depthwise"}) {
      CHECK_MESSAGE(std::ranges::count(gpu.paths, path) > 0, path);
    }
    CHECK(std::ranges::count(gpu.paths, kernels::portable_path) == 0);

    gpu.paths.clear();
    CHECK(device_status(gpu.device()).available);
    CHECK(gpu.paths.empty());
  }
}

TEST_CASE("a GPU whose check could not finish is checked again before it is used") {
  MeddledGpu& gpu = MeddledGpu::attach();
  gpu.after_kernel = [](kernels::Kernel) { throw OutOfMemory("cuda", "the GPU is full"); };
  CHECK_THROWS_AS(synchronize(gpu.device()), OutOfMemory);
  gpu.after_kernel = [](kernels::Kernel) {};
  CHECK(memory_stats(gpu.device()).live_bytes == 0);
  CHECK(gpu.paths.size() > 1);
}

}  // namespace
}  // namespace spool::testing
