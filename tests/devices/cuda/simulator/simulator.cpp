#include "tests/devices/cuda/simulator/simulator.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <stdexcept>

#include "devices/cuda/kernels/dispatch.h"
#include "devices/cuda/kernels/executor/launch.h"
#include "devices/gpu_loader.h"
#include "devices/kernels/copy.h"
#include "tests/devices/cuda/simulator/guarded_memory.h"
#include "tests/devices/cuda/simulator/kernel_arrays.h"
#include "tests/devices/cuda/simulator/reference_libraries.h"
#include "tests/support/check.h"

namespace spool::testing {
namespace {

constexpr int first_simulated_index = 1000;

/// Runs `work` as the GPU: it alone may touch the device's memory, or the Simulation.
void as_device(detail::FunctionRef<void()> work) {
  const DeviceAccess access;
  if (simulation().computes) work();
}

/// A GPU would fault on host memory, which a body that runs on the host reads with no complaint.
void require_on_gpu(const std::vector<const void*>& arrays) {
  for (const void* array : arrays) {
    if (array && !is_guarded(array)) throw std::logic_error("a GPU was given host memory");
  }
}

/// Visits the blocks by a long stride, from a start that differs with each launch.
class ShuffledLauncher final : public cuda::Launcher {
 public:
  void launch(const cuda::Launch& launch) override {
    const DeviceAccess access;
    Simulation& state = simulation();
    const int64_t blocks =
        state.computes ? launch.blocks
                       : std::min<int64_t>(launch.blocks, state.last_indices / launch.threads);
    int64_t stride = blocks * 618 / 1000;
    while (std::gcd(stride, blocks) != 1) ++stride;
    const int64_t start = ++state.launches * 7919;
    for (int64_t turn = 0; turn < blocks; ++turn) {
      const auto index = static_cast<int>(launch.blocks - 1 - (start + turn * stride) % blocks);
      static_cast<const cuda::HostKernel*>(launch.function)
          ->run_block(launch.body, {index, launch.threads});
    }
  }
};

class SimulatedLibraries final : public cuda::Libraries {
 public:
  void gemm(const cuda::Gemm& product) override {
    as_device([&] { reference_gemm(product); });
  }

  bool convolve(const cuda::ConvProblem& problem, const cuda::ConvBuffers& buffers) override {
    const DeviceAccess access;
    Simulation& state = simulation();
    state.convolutions.insert(problem);
    if (state.computes && state.has_conv_plans) reference_convolution(problem, buffers);
    return state.has_conv_plans;
  }
};

class SimulatedGpu final : public kernels::Gpu {
 public:
  explicit SimulatedGpu(int index)
      : Gpu(index),
        executor_(*this,
                  static_cast<cuda::Ledger*>(SimulatedGpu::system_allocate(sizeof(cuda::Ledger))),
                  launcher_) {
    portable::run(executor_, kernels::Fill{DType::u8, sizeof(cuda::Ledger), 0, executor_.fault()});
  }

  std::string description() const override { return "a GPU simulated on the host"; }

 private:
  void make_current() override {}

  kernels::Path enqueue(kernels::Kernel kernel) override {
    require_on_gpu(arrays_of(kernel));
    const kernels::Path path = cuda::run_kernel(executor_, libraries_, kernel);
    if (std::holds_alternative<const kernels::Conv*>(kernel) &&
        path == std::string_view(kernels::portable_path)) {
      ++simulation().portable_convolutions;
    }
    return path;
  }

  kernels::Path enqueue_copies(const std::vector<kernels::Copy>& copies) override {
    for (const kernels::Copy& copy : copies) require_on_gpu(arrays_of(&copy));
    return cuda::run_tuned(executor_, copies);
  }

  void enqueue_upload(void* destination, const void* host, int64_t bytes) override {
    require_on_gpu({destination});
    const DeviceAccess access;
    simulation().uploaded_bytes += bytes;
    if (simulation().computes) std::memcpy(destination, host, bytes);
  }

  void read_back(void* host, const void* source, int64_t bytes) override {
    require_on_gpu({source});
    const DeviceAccess access;
    ++simulation().waits;
    std::memcpy(host, source, bytes);
  }

  kernels::IndexFault* fault_record() override { return executor_.fault(); }

  void* stream() override { return nullptr; }

  void* system_allocate(int64_t bytes) noexcept override {
    void* const block = allocate_guarded(bytes);
    // NaNs, so that a read of what nobody wrote shows.
    if (block) as_device([&] { std::memset(block, 0xFF, bytes); });
    return block;
  }

  void system_release(void* block, int64_t bytes) noexcept override {
    release_guarded(block, bytes);
  }

  ShuffledLauncher launcher_;
  cuda::GpuExecutor executor_;
  SimulatedLibraries libraries_;
};

[[gnu::constructor]] void attach_simulated_gpus() {
  for (const int which : {0, 1}) {
    kernels::attach_gpu(*new SimulatedGpu(simulated_gpu(which).index()));
  }
}

}  // namespace

Simulation& simulation() {
  static Simulation state;
  return state;
}

Device simulated_gpu(int which) { return Device::cuda(first_simulated_index + which); }

Device gpu_under_test() {
  const Device named = device_under_test();
  return named.is_cpu() ? simulated_gpu() : named;
}

}  // namespace spool::testing
