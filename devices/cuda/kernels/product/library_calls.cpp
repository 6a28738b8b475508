// Restates matmul for cuBLAS, and convolution for cuDNN. They multiply by masked zeros and by
// padding, which the host cannot see without a wait, so one more launch looks at each result.
#include <algorithm>

#include "devices/cuda/kernels/dispatch.h"
#include "devices/cuda/kernels/pack.h"
#include "devices/kernels/copy.h"
#include "devices/kernels/element_functions.h"
#include "devices/kernels/matmul.h"

namespace spool::cuda {
namespace {

template <class T>
struct BiasReluBody {
  int64_t columns;
  const T* bias;
  bool relu;
  T* y;

  SPOOL_HD void operator()(int64_t i) const {
    const T value = bias ? y[i] + bias[i % columns] : y[i];
    y[i] = relu ? kernels::unary_value<kernels::UnaryFn::relu>(value) : value;
  }
};

struct PackedBiasReluBody {
  Divisor packs;
  const Floats* bias;
  bool relu;
  Floats* y;

  SPOOL_HD void operator()(int64_t i) const {
    auto index = static_cast<int32_t>(i);
    const Floats offsets = bias[packs.peel(index)];
    Floats values = y[i];
    for (int k = 0; k < lanes; ++k) {
      const float value = values.lane[k] + offsets.lane[k];
      values.lane[k] = relu ? kernels::unary_value<kernels::UnaryFn::relu>(value) : value;
    }
    y[i] = values;
  }
};

/// The libraries' own fused relu does not promise to keep a NaN.
template <class Product>
void add_bias_and_relu(const Executor& executor, const Product& kernel, int64_t rows,
                       int64_t columns, void* y) {
  if (!kernel.bias && !kernel.relu) return;
  if (kernel.dtype == DType::f32 && kernel.bias && columns % lanes == 0 &&
      fits_32_bits(rows * columns / lanes) && are_aligned(kernel.bias, y)) {
    executor.map(rows * columns / lanes, PackedBiasReluBody{Divisor(columns / lanes),
                                                            static_cast<const Floats*>(kernel.bias),
                                                            kernel.relu, static_cast<Floats*>(y)});
    return;
  }
  detail::visit_float(kernel.dtype, [&]<class T>(T) {
    executor.map(rows * columns, BiasReluBody<T>{columns, static_cast<const T*>(kernel.bias),
                                                 kernel.relu, static_cast<T*>(y)});
  });
}

/// `rows` and `columns` are the operand's in the product, whichever way it is stored.
Gemm::Input gemm_input(const kernels::Matmul::Operand& operand, int64_t rows, int64_t columns) {
  return {operand.transposed, operand.data, operand.transposed ? rows : columns,
          operand.batch_stride};
}

void transpose_matrix(const Executor& executor, DType dtype, int64_t rows, int64_t columns,
                      const void* x, void* y) {
  kernels::Copy copy{dtype, {}, x, y};
  copy.walk.append(columns, {1, rows});
  copy.walk.append(rows, {columns, 1});
  if (!run_tuned(executor, copy)) portable::run(executor, copy);
}

/// cuDNN insists on the output size that the padding implies.
bool implies_output(const kernels::WindowAxis& axis, int64_t pad_after) {
  const int64_t room = axis.pad_before + axis.input + pad_after - axis.span();
  return room >= 0 && room / axis.stride + 1 == axis.output;
}

/// Equal sides if they give the same windows, since more engines take those. Otherwise no more
/// than the last window reads.
int64_t cudnn_pad_after(const kernels::WindowAxis& axis) {
  if (implies_output(axis, axis.pad_before)) return axis.pad_before;
  return std::max<int64_t>(0, axis.source(axis.output - 1, axis.size - 1) + 1 - axis.input);
}

/// Among other things, every length must be one that engines which compute with int cannot wrap.
bool suits_cudnn(const kernels::Conv& kernel) {
  for (const kernels::WindowAxis& axis : kernel.window.axes) {
    for (const int64_t length :
         {axis.input, axis.stride, axis.dilation, axis.span(), axis.pad_before, axis.pad_after}) {
      if (length < 0 || length > INT32_MAX / 4) return false;
    }
    if (!implies_output(axis, cudnn_pad_after(axis))) return false;
  }
  return fits_32_bits(kernel.window.batch) && fits_32_bits(kernel.in_channels) &&
         fits_32_bits(kernel.out_channels);
}

/// A packed [count, spatial..., channels], whose spatial dims are each axis's `extent`.
ConvProblem::Array channels_last(int64_t count, int64_t channels, const kernels::Window& window,
                                 int64_t spatial_rank, int64_t kernels::WindowAxis::* extent) {
  ConvProblem::Array array{{count, channels}, {0, 1}};
  int64_t stride = channels;
  for (int64_t dim = spatial_rank - 1; dim >= 0; --dim) {
    array.dims[2 + dim] = window.axes[3 - spatial_rank + dim].*extent;
    array.strides[2 + dim] = stride;
    stride *= array.dims[2 + dim];
  }
  array.strides[0] = stride;
  return array;
}

ConvProblem describe_conv(const kernels::Conv& kernel, const ConvBuffers& buffers) {
  using Axis = kernels::WindowAxis;
  const kernels::Window& window = kernel.window;
  // One dim is planned as two, for which cuDNN has the most engines.
  const int64_t rank = window.axes[0] == Axis{} ? 2 : 3;

  ConvProblem problem;
  problem.pass = kernel.pass;
  problem.dtype = kernel.dtype;
  problem.tf32 = allows_tf32(kernel);
  problem.accumulate = kernel.accumulate;
  problem.alignment = are_aligned(buffers.x, buffers.w, buffers.y) ? 16 : size_of(kernel.dtype);
  problem.spatial_rank = rank;
  problem.x = channels_last(window.batch, kernel.in_channels, window, rank, &Axis::input);
  problem.y = channels_last(window.batch, kernel.out_channels, window, rank, &Axis::output);
  problem.w = channels_last(kernel.out_channels, kernel.in_channels / kernel.groups, window, rank,
                            &Axis::size);
  for (int64_t dim = 0; dim < rank; ++dim) {
    const Axis& axis = window.axes[3 - rank + dim];
    problem.pad_before[dim] = axis.pad_before;
    problem.pad_after[dim] = cudnn_pad_after(axis);
    problem.strides[dim] = axis.stride;
    problem.dilations[dim] = axis.dilation;
  }
  return problem;
}

ConvBuffers buffers_of(const kernels::Conv& kernel, void* filter) {
  void* const a = const_cast<void*>(kernel.a);
  if (kernel.pass == kernels::ConvPass::forward) return {a, filter, kernel.result};
  if (kernel.pass == kernels::ConvPass::input_grad) return {kernel.result, filter, a};
  return {a, filter, const_cast<void*>(kernel.b)};
}

}  // namespace

kernels::Path run_library(const Executor& executor, Libraries& libraries,
                          const kernels::Matmul& kernel) {
  // A row-major matrix is its own transpose in column-major, so this asks for y' = b' * a'.
  libraries.gemm({.dtype = kernel.dtype,
                  .tf32 = allows_tf32(kernel),
                  .batch = kernel.batch,
                  .m = kernel.n,
                  .n = kernel.m,
                  .k = kernel.k,
                  .a = gemm_input(kernel.b, kernel.k, kernel.n),
                  .b = gemm_input(kernel.a, kernel.m, kernel.k),
                  .c = kernel.y});
  add_bias_and_relu(executor, kernel, kernel.batch * kernel.m, kernel.n, kernel.y);
  if (kernel.masked) portable::repair(executor, kernel);
  return "cublas";
}

kernels::Path run_library(const Executor& executor, Libraries& libraries,
                          const kernels::Conv& kernel) {
  if (!suits_cudnn(kernel)) return kernels::declined;
  // cuDNN accepts strides that describe Spool's [taps, in, out] filter, but plans as if it were
  // [out, taps, in]. So it gets a transposed copy.
  const int64_t inputs = kernel.window.taps() * (kernel.in_channels / kernel.groups);
  const int64_t outputs = kernel.out_channels;
  const detail::Scratch<std::byte> filter(inputs * outputs * size_of(kernel.dtype),
                                          executor.memory());
  const bool reads_filter = kernel.pass != kernels::ConvPass::filter_grad;
  if (reads_filter) {
    transpose_matrix(executor, kernel.dtype, inputs, outputs, kernel.b, filter.data());
  }

  std::optional<detail::Scratch<std::byte>> addend;
  if (kernel.accumulate) {
    const int64_t count = kernels::ConvCounts(kernel).result;
    addend.emplace(count * size_of(kernel.dtype), executor.memory());
    transpose_matrix(executor, kernel.dtype, 1, count, kernel.result, addend->data());
  }

  const ConvBuffers buffers = buffers_of(kernel, filter.data());
  if (!libraries.convolve(describe_conv(kernel, buffers), buffers)) return kernels::declined;

  if (reads_filter) {
    const int64_t pixels = kernel.window.batch * kernel.window.output_pixels();
    add_bias_and_relu(executor, kernel, pixels, outputs, kernel.result);
  } else {
    transpose_matrix(executor, kernel.dtype, outputs, inputs, filter.data(), kernel.result);
  }
  portable::repair(executor, kernel, addend ? addend->data() : nullptr);
  return "cudnn";
}

}  // namespace spool::cuda
