// The stand-in's cuBLAS and cuDNN. The real cuDNN checks descriptors and makes plans, for an H100
// in place of a handle. What a plan computes is read from the attributes that it was given.
#include <cublas_v2.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "tests/devices/cuda/module/h100.h"
#include "tests/devices/cuda/runtime/stand_in.h"
#include "tests/devices/cuda/simulator/reference_libraries.h"

struct cublasContext {  // NOLINT(readability-identifier-naming)
  cudaStream_t stream = nullptr;
  void* workspace = nullptr;
  int64_t workspace_bytes = 0;
};

struct cudnnContext {  // NOLINT(readability-identifier-naming)
  cudaStream_t stream = nullptr;
};

// The linker sends the module's calls of these to __wrap_NAME.
extern "C" {  // NOLINTBEGIN(readability-identifier-naming)
decltype(cudnnBackendCreateDescriptor) __real_cudnnBackendCreateDescriptor;
decltype(cudnnBackendDestroyDescriptor) __real_cudnnBackendDestroyDescriptor;
decltype(cudnnBackendSetAttribute) __real_cudnnBackendSetAttribute;
decltype(cudnnBackendGetAttribute) __real_cudnnBackendGetAttribute;
decltype(cudnnBackendFinalize) __real_cudnnBackendFinalize;
}  // NOLINTEND(readability-identifier-naming)

namespace spool::testing::stand_in {
namespace {

using Name = cudnnBackendAttributeName_t;
using Type = cudnnBackendAttributeType_t;

cublasStatus_t as_cublas(cudaError_t status) {
  return status == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

/// For want of memory, since a plan that fails in any other way only makes room for the next.
cudnnStatus_t as_cudnn(cudaError_t status) {
  return status == cudaSuccess ? CUDNN_STATUS_SUCCESS
                               : CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
}

cudnnStatus_t call_real(const char* name, detail::FunctionRef<cudnnStatus_t()> body) {
  cudnnStatus_t real = CUDNN_STATUS_SUCCESS;
  const cudaError_t status = call(name, [&] { real = body(); });
  return status == cudaSuccess ? real : as_cudnn(status);
}

double scalar(const void* value, DType dtype) {
  return dtype == DType::f64 ? *static_cast<const double*>(value)
                             : *static_cast<const float*>(value);
}

/// The bytes of each attribute that has been set on each live descriptor.
std::map<void*, std::map<int, std::string>> attributes;

int64_t bytes_of(Type type) {
  if (type == CUDNN_TYPE_CHAR) return 1;
  const bool is_wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE ||
                       type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
  return is_wide ? 8 : 4;
}

template <class T = void*>
T attribute(void* descriptor, int name) {
  T value{};
  attributes.at(descriptor).at(name).copy(reinterpret_cast<char*>(&value), sizeof(T));
  return value;
}

/// The buffer that `pack` binds to `tensor`, whose layout goes to `array`.
void* bound_buffer(void* pack, void* tensor, cuda::ConvProblem& problem,
                   cuda::ConvProblem::Array& array) {
  using Ids = std::array<int64_t, 3>;
  array = {attribute<decltype(array.dims)>(tensor, CUDNN_ATTR_TENSOR_DIMENSIONS),
           attribute<decltype(array.dims)>(tensor, CUDNN_ATTR_TENSOR_STRIDES)};
  const bool is_f64 = attribute<int>(tensor, CUDNN_ATTR_TENSOR_DATA_TYPE) == CUDNN_DATA_DOUBLE;
  problem.dtype = is_f64 ? DType::f64 : DType::f32;
  problem.alignment = attribute<int64_t>(tensor, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT);
  const auto ids = attribute<Ids>(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto found =
      std::ranges::find(ids, attribute<int64_t>(tensor, CUDNN_ATTR_TENSOR_UNIQUE_ID));
  void* const buffer = attribute<std::array<void*, 3>>(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS)
                           .at(found - ids.begin());
  require_in_block(buffer, array.dims[0] * array.strides[0] * size_of(problem.dtype));
  return buffer;
}

std::function<void()> convolution(void* plan, void* pack) {
  void* const config = attribute(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
  void* const graph = attribute(config, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
  void* const operation = attribute(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS);
  // cuDNN numbers the attributes of one pass after another, each in this order.
  enum { alpha, beta, window, w, x, y, count };
  const int first = attributes.at(operation).begin()->first;
  const auto part = [&](int which) { return attribute(operation, first + which); };

  cuda::ConvProblem problem;
  problem.pass =
      kernels::ConvPass((first - CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA) / count);
  const cuda::ConvBuffers buffers{bound_buffer(pack, part(x), problem, problem.x),
                                  bound_buffer(pack, part(w), problem, problem.w),
                                  bound_buffer(pack, part(y), problem, problem.y)};
  const auto factor = [&](int which) {
    return problem.dtype == DType::f64 ? attribute<double>(operation, first + which)
                                       : attribute<float>(operation, first + which);
  };
  problem.accumulate = factor(beta) == 1;
  require(
      factor(alpha) == 1 && (factor(beta) == 0 || problem.accumulate) &&
          attribute<int>(part(window), CUDNN_ATTR_CONVOLUTION_CONV_MODE) == CUDNN_CROSS_CORRELATION,
      "only a plain cross-correlation is known");
  using Lengths = decltype(problem.strides);
  problem.spatial_rank = attribute<int64_t>(part(window), CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS);
  problem.pad_before = attribute<Lengths>(part(window), CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS);
  problem.pad_after = attribute<Lengths>(part(window), CUDNN_ATTR_CONVOLUTION_POST_PADDINGS);
  problem.strides = attribute<Lengths>(part(window), CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES);
  problem.dilations = attribute<Lengths>(part(window), CUDNN_ATTR_CONVOLUTION_DILATIONS);

  void* const workspace = attribute(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
  int64_t bytes = 0;
  __real_cudnnBackendGetAttribute(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64,
                                  1, nullptr, &bytes);
  require_in_block(workspace, bytes);
  return [=] {
    std::memset(workspace, 0xFF, bytes);
    reference_convolution(problem, buffers);
  };
}

}  // namespace

extern "C" {  // NOLINTBEGIN(readability-identifier-naming)

const char* cublasGetStatusString(cublasStatus_t /*status*/) { return "a cuBLAS status"; }
cublasStatus_t cublasCreate(cublasHandle_t* handle) { return as_cublas(create(__func__, handle)); }
cublasStatus_t cublasDestroy(cublasHandle_t handle) { return as_cublas(destroy(__func__, handle)); }

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  return as_cublas(call("cublasSetStream", [&] { *handle = {stream}; }));
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, std::size_t bytes) {
  return as_cublas(call("cublasSetWorkspace", [&] {
    *handle = {handle->stream, workspace, static_cast<int64_t>(bytes)};
  }));
}

cublasStatus_t cublasGemmStridedBatchedEx_64(
    cublasHandle_t handle, cublasOperation_t on_a, cublasOperation_t on_b, int64_t m, int64_t n,
    int64_t k, const void* alpha, const void* a, cudaDataType a_type, int64_t lda,
    long long a_stride, const void* b, cudaDataType b_type, int64_t ldb, long long b_stride,
    const void* beta, void* c, cudaDataType type, int64_t ldc, long long c_stride, int64_t batch,
    cublasComputeType_t precision, cublasGemmAlgo_t /*algorithm*/) {
  return as_cublas(call(__func__, [&] {
    const DType dtype = type == CUDA_R_64F ? DType::f64 : DType::f32;
    require_current(handle);
    require_in_block(handle->workspace, handle->workspace_bytes);
    require(a_type == type && b_type == type &&
                (precision == CUBLAS_COMPUTE_64F) == (dtype == DType::f64),
            "the types disagree");
    require(scalar(alpha, dtype) == 1 && scalar(beta, dtype) == 0 && ldc == m && c_stride == m * n,
            "only a plain, packed product is known");
    const auto matrices = [&](bool transposed, const void* data, int64_t leading_dim,
                              int64_t stride, int64_t rows, int64_t columns) {
      if (transposed) std::swap(rows, columns);
      const int64_t span = (batch - 1) * stride + (columns - 1) * leading_dim + rows;
      require_in_block(data, span * size_of(dtype));
      return cuda::Gemm::Input{transposed, data, leading_dim, stride};
    };
    matrices(false, c, ldc, c_stride, m, n);
    const auto left = matrices(on_a != CUBLAS_OP_N, a, lda, a_stride, m, k);
    const auto right = matrices(on_b != CUBLAS_OP_N, b, ldb, b_stride, k, n);
    enqueue(handle->stream,
            [=] { reference_gemm({dtype, false, batch, m, n, k, left, right, c}); });
  }));
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) { return as_cudnn(create(__func__, handle)); }
cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) { return as_cudnn(destroy(__func__, handle)); }

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return as_cudnn(call(__func__, [&] { handle->stream = stream; }));
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, void* plan, void* pack) {
  return as_cudnn(call(__func__, [&] {
    require_current(handle);
    enqueue(handle->stream, convolution(plan, pack));
  }));
}

cudnnStatus_t __wrap_cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, void** made) {
  return call_real("cudnnBackendCreateDescriptor", [&] {
    const cudnnStatus_t status = __real_cudnnBackendCreateDescriptor(type, made);
    add_object(&attributes[*made]);
    return status;
  });
}

cudnnStatus_t __wrap_cudnnBackendDestroyDescriptor(void* descriptor) {
  remove_object(&attributes.at(descriptor));
  attributes.erase(descriptor);
  return __real_cudnnBackendDestroyDescriptor(descriptor);
}

cudnnStatus_t __wrap_cudnnBackendSetAttribute(void* descriptor, Name name, Type type, int64_t count,
                                              const void* values) {
  return call_real("cudnnBackendSetAttribute", [&] {
    const auto set_chip = [&](Name chip_name) {
      void* const chip = h100().device_properties->get();
      return __real_cudnnBackendSetAttribute(descriptor, chip_name, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                                             1, static_cast<const void*>(&chip));
    };
    if (type == CUDNN_TYPE_HANDLE) {
      require_current(*static_cast<const cudnnHandle_t*>(values));
      return name == CUDNN_ATTR_EXECUTION_PLAN_HANDLE
                 ? set_chip(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP)
                 : CUDNN_STATUS_SUCCESS;
    }
    if (name == CUDNN_ATTR_ENGINEHEUR_MODE) set_chip(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP);
    attributes.at(descriptor)[name].assign(static_cast<const char*>(values),
                                           count * bytes_of(type));
    return __real_cudnnBackendSetAttribute(descriptor, name, type, count, values);
  });
}

cudnnStatus_t __wrap_cudnnBackendGetAttribute(void* descriptor, Name name, Type type,
                                              int64_t capacity, int64_t* count, void* values) {
  return call_real("cudnnBackendGetAttribute", [&] {
    // This leads from an engine's configuration back to its graph.
    for (int64_t i = 0; name == CUDNN_ATTR_ENGINEHEUR_RESULTS && i < capacity; ++i) {
      attributes.at(static_cast<void**>(values)[i]) = attributes.at(descriptor);
    }
    return __real_cudnnBackendGetAttribute(descriptor, name, type, capacity, count, values);
  });
}

cudnnStatus_t __wrap_cudnnBackendFinalize(void* descriptor) {
  return call_real("cudnnBackendFinalize", [&] { return __real_cudnnBackendFinalize(descriptor); });
}

}  // NOLINTEND(readability-identifier-naming)
}  // namespace spool::testing::stand_in
