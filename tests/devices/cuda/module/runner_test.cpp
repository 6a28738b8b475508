// The real cuDNN's plans and workspaces, with nothing executed.
#include <spool/spool.h>

#include "autograd/op/thread_state.h"
#include "devices/cuda/conv_runner.h"
#include "devices/cuda/kernels/dispatch.h"
#include "devices/gpu_loader.h"
#include "examples/inception/model.h"
#include "examples/resnet18/model.h"
#include "tests/devices/cuda/module/h100.h"
#include "tests/devices/cuda/simulator/guarded_memory.h"
#include "tests/support/check.h"

namespace spool::testing {
namespace {

/// Allocates as an H100 would, with every convolution going to cuDNN, and computes nothing.
class PlanningGpu final : public kernels::Gpu, cuda::Libraries, cuda::Launcher {
 public:
  /// Each is a new device, which lasts as long as the program.
  static PlanningGpu& attach() {
    static int next_index = 3000;
    auto* const gpu = new PlanningGpu(next_index++);
    kernels::attach_gpu(*gpu);
    return *gpu;
  }

  std::string description() const override { return "a GPU that only plans"; }

  bool convolve(const cuda::ConvProblem& problem, const cuda::ConvBuffers& buffers) override {
    return runner_.run(problem, buffers, [&](const cuda::ConvPlan& plan, const cuda::Descriptor&) {
      largest_workspace = std::max(largest_workspace, plan.workspace_bytes);
      return answer(plan);
    });
  }

  bool convolve(const cuda::ConvProblem& problem) {
    return convolve(problem, {&any_, &any_, &any_});
  }

  std::function<cudnnStatus_t(const cuda::ConvPlan&)> answer = [](const cuda::ConvPlan&) {
    return CUDNN_STATUS_SUCCESS;
  };
  int64_t largest_workspace = 0;
  int64_t waits = 0;
  int64_t free_bytes = INT64_MAX;

 private:
  explicit PlanningGpu(int index) : Gpu(index), runner_(h100(), *this) {}

  kernels::Path enqueue(kernels::Kernel kernel) override {
    const cuda::GpuExecutor executor(*this, &ledger_, *this);
    if (const auto* conv = std::get_if<const kernels::Conv*>(&kernel)) {
      CHECK(cuda::run_library(executor, *this, **conv) != kernels::declined);
      return "cudnn";
    }
    return cuda::run_kernel(executor, *this, kernel);
  }

  void* system_allocate(int64_t bytes) override {
    if (bytes > free_bytes) return nullptr;
    free_bytes -= bytes;
    return allocate_guarded(bytes);
  }

  void system_release(void* block, int64_t bytes) noexcept override {
    ++waits;
    free_bytes += bytes;
    release_guarded(block, bytes);
  }

  void read_back(void* /*host*/, const void* /*from*/, int64_t /*bytes*/) override { ++waits; }
  void gemm(const cuda::Gemm& /*product*/) override {}
  void launch(const cuda::Launch& /*launch*/) override {}
  void make_current() override {}
  void enqueue_upload(void* /*to*/, const void* /*host*/, int64_t /*bytes*/) override {}
  kernels::IndexFault* fault_record() override { return nullptr; }
  void* stream() override { return nullptr; }

  cuda::ConvRunner runner_;
  cuda::Ledger ledger_;
  alignas(16) float any_ = 0;
};

template <class MakeNet>
void check_warm_steps(const Shape& shape, Mode mode, const MakeNet& make_net) {
  PlanningGpu& gpu = PlanningGpu::attach();
  const ParameterStore store({.device = gpu.device()});
  const auto net = make_net(store.root());
  const Tensor images = zeros(shape, {.device = gpu.device()});
  const Tensor labels = zeros({shape[0]}, {.dtype = DType::i64, .device = gpu.device()});
  Adam optimizer;
  const auto two_steps = [&] {
    for (int step = 0; step < 2; ++step) {
      if (mode == Mode::train) {
        Tape tape(store.trainable());
        optimizer.step(tape.gradient(cross_entropy(net(images, mode), labels)));
      } else {
        net(images, mode);
      }
    }
  };
  two_steps();
  const int64_t allocations = gpu.stats().system_allocations;
  gpu.waits = 0;
  two_steps();
  CHECK(gpu.stats().system_allocations == allocations);
  CHECK(gpu.waits == 0);
  CHECK(gpu.largest_workspace > 1 << 20);
  gpu.empty_cache();
}

TEST_CASE("with cuDNN's workspaces, a warm ResNet-18 makes no allocation and no wait") {
  const auto make_net = [](const Scope& scope) { return resnet18::Net(scope, 1000); };
  check_warm_steps({32, 224, 224, 3}, Mode::eval, make_net);
  check_warm_steps({32, 224, 224, 3}, Mode::train, make_net);
}

TEST_CASE("with cuDNN's workspaces, a warm Inception step makes no allocation and no wait") {
  check_warm_steps({128, 28, 28, 1}, Mode::train,
                   [](const Scope& scope) { return inception::make_net(scope, 1, 10); });
}

TEST_CASE("convolutions share one workspace, which a full GPU and empty_cache take back") {
  PlanningGpu& gpu = PlanningGpu::attach();
  const auto convolve = [&](int64_t batch) {
    CHECK(gpu.convolve(common_problem(kernels::ConvPass::forward, batch)));
  };
  for (const int64_t batch : {256, 64, 16, 128}) convolve(batch);
  const int64_t largest = gpu.largest_workspace;
  REQUIRE(largest > 1 << 20);
  CHECK(gpu.stats().system_allocations == 1);
  CHECK(gpu.stats().live_bytes == 0);

  gpu.free_bytes = 0;
  const Tensor half = zeros({largest / 8}, {.device = gpu.device()});
  convolve(16);
  gpu.empty_cache();
  CHECK(gpu.stats().cached_bytes == 0);
}

TEST_CASE("a plan that is refused at execution gives way to the next in the ranking, for good") {
  PlanningGpu& gpu = PlanningGpu::attach();
  const cuda::ConvProblem problem = common_problem(kernels::ConvPass::forward);
  std::vector<int64_t> places;
  cudnnStatus_t refusal = CUDNN_STATUS_NOT_SUPPORTED;
  std::size_t refusals = 2;
  gpu.answer = [&](const cuda::ConvPlan& plan) {
    places.push_back(plan.place);
    return places.size() <= refusals ? refusal : CUDNN_STATUS_SUCCESS;
  };
  CHECK(gpu.convolve(problem));
  CHECK(gpu.convolve(problem));
  REQUIRE(places.size() == 4);
  CHECK((places[0] < places[1] && places[1] < places[2] && places[2] == places[3]));

  refusals = SIZE_MAX;
  refusal = CUDNN_STATUS_EXECUTION_FAILED;
  CHECK_REFUSED(gpu.convolve(problem), "CUDNN_STATUS_EXECUTION_FAILED");
  refusal = CUDNN_STATUS_NOT_SUPPORTED;
  CHECK_FALSE(gpu.convolve(problem));
  CHECK(places[5] == places[3]);
  CHECK(gpu.stats().live_bytes == 0);
}

}  // namespace
}  // namespace spool::testing
