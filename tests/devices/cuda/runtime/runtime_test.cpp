// The CUDA module's own host code, on the stand-in.
#include <spool/spool.h>

#include <algorithm>
#include <optional>
#include <thread>

#include "devices/gpu_loader.h"
#include "tests/devices/cuda/module/h100.h"
#include "tests/devices/cuda/runtime/stand_in.h"
#include "tests/support/check.h"

extern "C" spool::kernels::GpuModule spool_cuda_module;

namespace spool::testing {
namespace {

using stand_in::machine;

/// Unlike a program's GPUs, it stops, so that whatever is left over is a leak.
class RunningGpu {
 public:
  explicit RunningGpu(int index = 1, bool trusted = true) : gpu_(spool_cuda_module.start(index)) {
    kernels::attach_gpu(*gpu_, trusted);
  }
  ~RunningGpu() {
    CHECK(gpu_->stats().live_bytes == 0);
    gpu_->empty_cache();
  }

  operator Device() const { return gpu_->device(); }

 private:
  std::unique_ptr<kernels::Gpu> gpu_;
};

struct SoundMachine {
  SoundMachine() {
    machine = {};
    h100();
    objects = stand_in::live_objects();
  }
  ~SoundMachine() { CHECK(stand_in::live_objects() == objects); }

  int64_t objects;
};

void always_fail(std::string_view name, cudaError_t status) {
  machine.answer = [=](std::string_view call) { return call == name ? status : cudaSuccess; };
}

/// The parameters of a small net after some steps. The second convolution's groups send it to
/// cuDNN in f32 too.
Tensor trained(Device device, DType dtype, int steps) {
  const ParameterStore store({.dtype = dtype, .device = device, .seed = 1});
  const Scope scope = store.root();
  const Sequential net{
      Conv(scope / "conv", 1, 4, {.window = {3, 2}, .padding = Padding::same, .bias = false}),
      BatchNorm(scope / "norm", 4, {.activation = Activation::relu}),
      Conv(scope / "mix", 4, 6, {.window = {2, 3}, .strides = {2, 1}, .groups = 2}),
      [](const Tensor& x) { return global_avg_pool(x); }, Linear(scope / "head", 6, 3)};
  SGD optimizer({.learning_rate = 0.1, .momentum = 0.9});
  for (int step = 0; step < steps; ++step) {
    const Tensor images = to(random_tensor({2, 5, 7, 1}, step, dtype), device);
    const Tensor labels = to(random_tensor({2}, step, DType::i64, 0, 3), device);
    Tape tape(store.trainable());
    optimizer.step(tape.gradient(cross_entropy(net(images, Mode::train), labels)));
  }
  std::vector<Tensor> values;
  for (const Parameter& each : store.trainable()) values.push_back(reshape(each.value(), {-1}));
  return to(concat(values, 0), Device::cpu());
}

/// How the module's errors name a call.
bool names(const std::string& message, std::string_view call) {
  static const std::multimap<std::string_view, std::string> phrases{
      {"cudaLaunchKernelExC", "a kernel launch"},
      {"cudaMemcpyAsync", "a copy to the GPU"},
      {"cudaMemcpyAsync", "a copy from the GPU"},
      {"cudaStreamSynchronize", "waiting for the GPU"},
      {"cublasCreate_v2", "starting cuBLAS"},
      {"cublasGemmStridedBatchedEx_64", "a cuBLAS matrix product"},
      {"cudnnCreate", "starting cuDNN"},
      {"cudnnBackendExecute", "a cuDNN convolution"},
      {"cudnnBackendFinalize", "building a cuDNN graph"},
      {"cudnnBackendFinalize", "cuDNN's heuristics"},
      {"cudnnBackendFinalize", "planning a cuDNN convolution"}};
  const auto blames = [&](const std::string& name) {
    return message.find(": " + name + " failed: ") != std::string::npos;
  };
  const auto [first, last] = phrases.equal_range(call);
  return blames(std::string(call)) ||
         std::any_of(first, last, [&](const auto& phrase) { return blames(phrase.second); });
}

using Calls = std::vector<std::string_view>;

/// Runs `work` with its call number `place` failing. Gives the calls made, and the error if any.
std::pair<Calls, std::string> fail_call(std::size_t place, stand_in::Action work) {
  Calls calls;
  std::string message;
  machine.answer = [&](std::string_view call) {
    calls.push_back(call);
    return calls.size() - 1 == place ? cudaErrorUnknown : cudaSuccess;
  };
  try {
    work();
  } catch (const Error& error) {
    message = error.what();
  }
  machine = {};
  return {calls, message};
}

/// Starts a GPU and runs `work` on it: with one call failing, and then again with none. Returns the
/// calls. Of an untrusted GPU's, which are slow, only the first and last of each name fail.
Calls fail_each_call(bool trusted, detail::FunctionRef<void(Device)> work) {
  const int64_t objects = stand_in::live_objects();
  std::optional<RunningGpu> gpu;
  const auto attempt = [&] { work(gpu ? *gpu : gpu.emplace(1, trusted)); };
  const auto [calls, problem] = fail_call(SIZE_MAX, attempt);
  REQUIRE(problem == "");
  gpu.reset();
  for (auto call = calls.begin(); call != calls.end(); ++call) {
    if (!trusted && std::count(calls.begin(), call, *call) > 0 &&
        std::count(call + 1, calls.end(), *call) > 0) {
      continue;
    }
    const std::size_t place = call - calls.begin();
    const std::string message = fail_call(place, attempt).second;
    INFO("call ", place, ", ", std::string(*call), ", gave: ", message);
    // The three calls that give a block back have nobody to tell.
    const bool frees = std::count(call, call + std::min<long>(3, calls.end() - call), "cudaFree");
    CHECK((frees ? message.empty() : names(message, *call)));
    CHECK(cudaGetLastError() == cudaSuccess);
    attempt();
    gpu.reset();
    REQUIRE(stand_in::live_objects() == objects);
  }
  return calls;
}

TEST_CASE_FIXTURE(SoundMachine, "two GPUs start, pass their check, and train as the CPU does") {
  const RunningGpu first(0, /*trusted=*/false);
  const RunningGpu second(1, /*trusted=*/false);
  CHECK(device_status(second).description.starts_with("Stand-in 1, 81920 MiB, CUDA 1"));
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Tensor expected = trained(Device::cpu(), dtype, 3);
    CHECK(is_close(trained(first, dtype, 3), expected));
    // A new thread starts with GPU 0 current.
    std::thread([&] { CHECK(is_close(trained(second, dtype, 3), expected)); }).join();
  }
  const Tensor x = random_tensor({2, 3, 5}, 1);
  const Tensor y = random_tensor({2, 5, 4}, 2);
  CHECK(is_close(matmul(to(to(x, first) * 2, second), to(y, second)), matmul(x * 2, y)));
}

TEST_CASE_FIXTURE(SoundMachine, "uploads that go round the pinned ring keep their values") {
  const RunningGpu gpu;
  const auto values = [](int i) { return random_tensor({i % 100 == 26 ? 600'001 : 3}, i); };
  std::vector<Tensor> uploaded(300);
  for (int i = 0; i < 300; ++i) uploaded[i] = to(values(i), gpu);
  for (int i = 0; i < 300; ++i) CHECK(has_same_bits(uploaded[i], values(i)));
}

TEST_CASE_FIXTURE(SoundMachine, "a full GPU gives up its cache, then throws, and stays usable") {
  const RunningGpu gpu;
  machine.free_bytes = 100'000;
  // The larger block is idle, but the kernels that use it are still queued.
  const Tensor total = sum(ones({20'000}, {.device = gpu}));
  const Tensor held = full({10'000}, 2, {.device = gpu});
  CHECK_THROWS_AS(ones({20'000}, {.device = gpu}), OutOfMemory);
  CHECK(cudaGetLastError() == cudaSuccess);
  CHECK(has_values(total + sum(held), {40'000}));
  CHECK_THROWS_AS(RunningGpu(0), OutOfMemory);
}

TEST_CASE_FIXTURE(SoundMachine, "a GPU that cannot start says what is missing") {
  CHECK(spool_cuda_module.count() == 2);
  CHECK_REFUSED(RunningGpu(2), "that GPU is missing", "found 2");
  always_fail("cudaLaunchKernelExC", cudaErrorNoKernelImageForDevice);
  CHECK_REFUSED(RunningGpu(), "CMAKE_CUDA_ARCHITECTURES");
  always_fail("cudaGetDeviceCount", cudaErrorNoDevice);
  CHECK_REFUSED(RunningGpu(), "the GPU is missing", "CUDA_VISIBLE_DEVICES");
  always_fail("cudaGetDeviceCount", cudaErrorStubLibrary);
  CHECK_REFUSED(RunningGpu(), "driver is missing", "stub");
  always_fail("cudaGetDeviceCount", cudaErrorInsufficientDriver);
  machine.driver_version = 11080;
  CHECK_REFUSED(RunningGpu(), "supports CUDA 11.8", "update the driver");
  machine.driver_version = 0;
  CHECK_REFUSED(RunningGpu(), "driver is missing");
  cudaGetLastError();
}

TEST_CASE_FIXTURE(SoundMachine, "after a kernel's fault, every use of the GPU reports it") {
  const RunningGpu gpu;
  machine.kernel_status = cudaErrorIllegalAddress;
  const Tensor x = ones({3}, {.device = gpu});
  const std::string reason = cudaGetErrorString(cudaErrorIllegalAddress);
  CHECK_REFUSED(to(x, Device::cpu()), reason, "a kernel", "restart");
  CHECK_REFUSED(x + x, reason, "restart");
  CHECK_REFUSED(to(ones({3}), gpu), reason, "restart");
  CHECK_FALSE(device_status(gpu).available);
}

TEST_CASE_FIXTURE(SoundMachine, "any call of a GPU's start or of a training step may fail") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Tensor expected = trained(Device::cpu(), dtype, 1);
    const Calls calls = fail_each_call(
        /*trusted=*/true, [&](Device gpu) { CHECK(is_close(trained(gpu, dtype, 1), expected)); });
    CHECK(std::ranges::count(calls, "cudnnBackendExecute") >= 3);
    CHECK(std::ranges::count(calls, "cublasGemmStridedBatchedEx_64") == (dtype == DType::f64) * 3);
  }
}

TEST_CASE_FIXTURE(SoundMachine, "each kind of call in a GPU's start-up check may fail") {
  const Calls calls = fail_each_call(/*trusted=*/false, [](Device gpu) { memory_stats(gpu); });
  CHECK(calls.back() == "cudaFree");
}

TEST_CASE_FIXTURE(SoundMachine, "a failure while a bad index is reported hides it from no thread") {
  const RunningGpu gpu;
  take(ones({3}, {.device = gpu}), full({1}, 7, {.dtype = DType::i64, .device = gpu}));
  std::thread([&] {
    always_fail("cudaLaunchKernelExC", cudaErrorUnknown);
    CHECK_REFUSED(synchronize(gpu), "a kernel launch");
    machine = {};
    CHECK_REFUSED(synchronize(gpu), "index 7");
  }).join();
  CHECK_REFUSED(synchronize(gpu), "index 7");
}

}  // namespace
}  // namespace spool::testing
