// The CUDA device, and the module's entry point.
#include "devices/cuda/kernels/dispatch.h"
#include "devices/cuda/nvidia_libraries.h"
#include "devices/cuda/stream.h"
#include "devices/gpu.h"

namespace spool::cuda {
namespace {

std::string version_text(int version) {
  return std::to_string(version / 1000) + '.' + std::to_string(version % 1000 / 10);
}

int count_gpus() {
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "cudaDriverGetVersion");
  if (driver == 0) throw Error("cuda", "the NVIDIA driver is missing; install it");

  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    throw Error("cuda", "the NVIDIA driver supports CUDA " + version_text(driver) +
                            ", but Spool was built with " + version_text(CUDART_VERSION) +
                            "; update the driver");
  }
  if (status == cudaErrorStubLibrary) {
    throw Error("cuda", "the NVIDIA driver is missing, and the toolkit's stub of it was loaded");
  }
  if (status == cudaErrorNoDevice) {
    throw Error("cuda", "the GPU is missing: the driver found none; check CUDA_VISIBLE_DEVICES");
  }
  check(status, "cudaGetDeviceCount");
  return count;
}

/// It leaves its GPU current on the calling thread: restoring the default would start GPU 0 too.
class CudaGpu final : public kernels::Gpu {
 public:
  /// GPU `index` must be current.
  explicit CudaGpu(int index)
      : Gpu(index),
        ledger_(allocate_fixed(sizeof(Ledger))),
        executor_(*this, static_cast<Ledger*>(ledger_.get()), stream_),
        libraries_(start_nvidia_libraries(stream_.get(), *this)) {
    // This is a kernel, so it also shows that the module has code for this chip.
    portable::run(executor_, kernels::Fill{DType::u8, sizeof(Ledger), 0, ledger_.get()});
    synchronize();
  }

  std::string description() const override {
    cudaDeviceProp chip{};
    check(cudaGetDeviceProperties(&chip, device().index()), "cudaGetDeviceProperties");
    return std::string(chip.name) + ", " + std::to_string(chip.totalGlobalMem >> 20) +
           " MiB, CUDA " + version_text(CUDART_VERSION) + ", cuDNN " + cudnn_version();
  }

 private:
  void make_current() override { check(cudaSetDevice(device().index()), "cudaSetDevice"); }

  kernels::Path enqueue(kernels::Kernel kernel) override {
    return run_kernel(executor_, *libraries_, kernel);
  }

  kernels::Path enqueue_copies(const std::vector<kernels::Copy>& copies) override {
    return run_tuned(executor_, copies);
  }

  void enqueue_upload(void* destination, const void* host, int64_t bytes) override {
    stream_.upload(destination, host, bytes);
  }

  void read_back(void* host, const void* source, int64_t bytes) override {
    stream_.download(host, source, bytes);
  }

  kernels::IndexFault* fault_record() override { return executor_.fault(); }

  void* stream() override { return stream_.get(); }

  void* system_allocate(int64_t bytes) override {
    make_current();
    void* block = nullptr;
    const cudaError_t status = cudaMalloc(&block, bytes);
    if (status == cudaErrorMemoryAllocation) {
      forget_last_error();
      return nullptr;
    }
    check(status, "cudaMalloc");
    return block;
  }

  /// This fails only after a kernel's fault, which the runtime reports again at each later call, or
  /// once the process is ending.
  void system_release(void* block, int64_t /*bytes*/) noexcept override {
    cudaSetDevice(device().index());
    // Queued kernels may still use the block. After a failed wait, none is left.
    cudaStreamSynchronize(stream_.get());
    cudaFree(block);
    forget_last_error();
  }

  Stream stream_;
  Owned<void*, cudaFree> ledger_;
  GpuExecutor executor_;
  std::unique_ptr<Libraries> libraries_;
  /// Last, so that a start that fails waits for its kernel before it frees anything.
  Owned<cudaStream_t, cudaStreamSynchronize> final_wait_{stream_.get()};
};

kernels::Gpu* start_gpu(int index) {
  if (const int count = count_gpus(); index >= count) {
    throw Error("cuda", "that GPU is missing: the driver found " + std::to_string(count) +
                            ", numbered from 0");
  }
  check(cudaSetDevice(index), "cudaSetDevice");
  return new CudaGpu(index);
}

}  // namespace
}  // namespace spool::cuda

extern "C" {
SPOOL_API spool::kernels::GpuModule spool_cuda_module{&spool::cuda::count_gpus,
                                                      &spool::cuda::start_gpu};
}
