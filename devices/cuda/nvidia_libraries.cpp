#include "devices/cuda/nvidia_libraries.h"

#include <cublas_v2.h>

#include "devices/cuda/conv_runner.h"

namespace spool::cuda {
namespace {

void check_cublas(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw_failure(call, cublasGetStatusString(status), status == CUBLAS_STATUS_ALLOC_FAILED);
}

cublasOperation_t operation_on(const Gemm::Input& input) {
  return input.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

Owned<cudnnHandle_t, cudnnDestroy> start_cudnn() {
  load_cudnn();
  cudnnHandle_t cudnn = nullptr;
  check(cudnnCreate(&cudnn), "starting cuDNN");
  return Owned<cudnnHandle_t, cudnnDestroy>(cudnn);
}

int current_compute_capability() {
  int index = 0;
  check(cudaGetDevice(&index), "cudaGetDevice");
  cudaDeviceProp chip{};
  check(cudaGetDeviceProperties(&chip, index), "cudaGetDeviceProperties");
  return 10 * chip.major + chip.minor;
}

class NvidiaLibraries final : public Libraries {
 public:
  NvidiaLibraries(cudaStream_t stream, detail::Memory& memory)
      : cublas_workspace_(allocate_fixed(cublas_workspace_bytes)),
        cudnn_(start_cudnn()),
        convolutions_({.compute_capability = current_compute_capability(), .handle = cudnn_.get()},
                      memory) {
    check(cudnnSetStream(cudnn_.get(), stream), "cudnnSetStream");

    cublasHandle_t cublas = nullptr;
    check_cublas(cublasCreate(&cublas), "starting cuBLAS");
    cublas_.reset(cublas);
    // In this order, because setting the stream resets the workspace.
    check_cublas(cublasSetStream(cublas, stream), "cublasSetStream");
    check_cublas(cublasSetWorkspace(cublas, cublas_workspace_.get(), cublas_workspace_bytes),
                 "cublasSetWorkspace");
  }

  void gemm(const Gemm& product) override {
    detail::visit_float(product.dtype, [&]<class T>(T) { gemm_of<T>(product); });
  }

  bool convolve(const ConvProblem& problem, const ConvBuffers& buffers) override {
    return convolutions_.run(problem, buffers, [&](const ConvPlan& plan, const Descriptor& pack) {
      return cudnnBackendExecute(cudnn_.get(), plan.execution_plan.get(), pack.get());
    });
  }

 private:
  static constexpr std::size_t cublas_workspace_bytes = std::size_t{32} << 20;

  template <class T>
  void gemm_of(const Gemm& product) {
    constexpr bool is_f32 = std::is_same_v<T, float>;
    const cudaDataType type = is_f32 ? CUDA_R_32F : CUDA_R_64F;
    const auto f32_precision = product.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    const T one = 1;
    const T zero = 0;
    const Gemm::Input& a = product.a;
    const Gemm::Input& b = product.b;
    const cublasStatus_t status = cublasGemmStridedBatchedEx_64(
        cublas_.get(), operation_on(a), operation_on(b), product.m, product.n, product.k,  //
        &one, a.data, type, a.leading_dim, a.batch_stride,                                 //
        b.data, type, b.leading_dim, b.batch_stride,                                       //
        &zero, product.c, type, product.m, product.m * product.n,                          //
        product.batch, is_f32 ? f32_precision : CUBLAS_COMPUTE_64F, CUBLAS_GEMM_DEFAULT);
    check_cublas(status, "a cuBLAS matrix product");
  }

  Owned<void*, cudaFree> cublas_workspace_;
  Owned<cublasHandle_t, cublasDestroy> cublas_;
  Owned<cudnnHandle_t, cudnnDestroy> cudnn_;
  ConvRunner convolutions_;
};

}  // namespace

std::unique_ptr<Libraries> start_nvidia_libraries(cudaStream_t stream, detail::Memory& memory) {
  return std::make_unique<NvidiaLibraries>(stream, memory);
}

std::string cudnn_version() {
  const std::size_t version = cudnnGetVersion();
  return std::to_string(version / 10000) + '.' + std::to_string(version / 100 % 100) + '.' +
         std::to_string(version % 100);
}

}  // namespace spool::cuda
