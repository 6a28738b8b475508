#include "tests/devices/cuda/simulator/reference_libraries.h"

#include <cmath>
#include <stdexcept>
#include <vector>

namespace spool::testing {
namespace {

using cuda::ConvProblem;
using kernels::ConvPass;

/// Not a spool::Error, which a test might be expecting.
void require_convention(bool holds, const char* rule) {
  if (!holds) throw std::logic_error(rule);
}

template <class T>
T gemm_element(const cuda::Gemm::Input& input, int64_t matrix, int64_t row, int64_t column) {
  if (input.transposed) std::swap(row, column);
  return static_cast<const T*>(
      input.data)[matrix * input.batch_stride + column * input.leading_dim + row];
}

template <class T>
void multiply_column_major(const cuda::Gemm& product) {
  T* c = static_cast<T*>(product.c);
  for (int64_t matrix = 0; matrix < product.batch; ++matrix) {
    for (int64_t column = 0; column < product.n; ++column) {
      for (int64_t row = 0; row < product.m; ++row) {
        T total = 0;
        for (int64_t i = 0; i < product.k; ++i) {
          total = std::fma(gemm_element<T>(product.a, matrix, row, i),
                           gemm_element<T>(product.b, matrix, i, column), total);
        }
        *c++ = total;
      }
    }
  }
}

int64_t spatial_count(const ConvProblem& problem, const ConvProblem::Array& array) {
  int64_t count = 1;
  for (int64_t dim = 0; dim < problem.spatial_rank; ++dim) count *= array.dims[2 + dim];
  return count;
}

/// cuDNN accepts other strides, but takes a filter to be packed all the same.
bool is_packed_channels_last(const ConvProblem& problem, const ConvProblem::Array& array) {
  int64_t stride = array.dims[1];
  for (int64_t dim = problem.spatial_rank + 1; dim >= 2; --dim) {
    if (array.strides[dim] != stride) return false;
    stride *= array.dims[dim];
  }
  return array.strides[1] == 1 && array.strides[0] == stride && array.dims[0] * stride > 0;
}

void check_convolution(const ConvProblem& problem, const cuda::ConvBuffers& buffers) {
  for (const auto* array : {&problem.x, &problem.w, &problem.y}) {
    require_convention(is_packed_channels_last(problem, *array), "cuDNN: bad dims or strides");
  }
  for (const void* pointer : {buffers.x, buffers.w, buffers.y}) {
    require_convention(reinterpret_cast<intptr_t>(pointer) % problem.alignment == 0,
                       "cuDNN: a pointer is less aligned than its descriptor says");
  }
  const int64_t groups = problem.x.dims[1] / problem.w.dims[1];
  require_convention(
      groups * problem.w.dims[1] == problem.x.dims[1] && problem.w.dims[0] % groups == 0 &&
          problem.w.dims[0] == problem.y.dims[1] && problem.x.dims[0] == problem.y.dims[0],
      "cuDNN: the batches or channels disagree");
  for (int64_t dim = 0; dim < problem.spatial_rank; ++dim) {
    const int64_t room = problem.x.dims[2 + dim] + problem.pad_before[dim] +
                         problem.pad_after[dim] - 1 -
                         (problem.w.dims[2 + dim] - 1) * problem.dilations[dim];
    require_convention(room >= 0 && problem.y.dims[2 + dim] == room / problem.strides[dim] + 1,
                       "cuDNN: the output's size does not follow from the input's");
  }
}

/// Offsets of the three factors that meet in one multiply-add.
struct Meeting {
  int64_t x;
  int64_t w;
  int64_t y;
  bool is_padding = false;
};

/// Moves `at` to an output pixel and a tap.
void add_spatial_offsets(const ConvProblem& problem, int64_t pixel, int64_t tap, Meeting& at) {
  for (int64_t dim = problem.spatial_rank - 1; dim >= 0; --dim) {
    const int64_t output = pixel % problem.y.dims[2 + dim];
    const int64_t step = tap % problem.w.dims[2 + dim];
    const int64_t input =
        output * problem.strides[dim] + step * problem.dilations[dim] - problem.pad_before[dim];
    at.is_padding |= input < 0 || input >= problem.x.dims[2 + dim];
    at.x += input * problem.x.strides[2 + dim];
    at.w += step * problem.w.strides[2 + dim];
    at.y += output * problem.y.strides[2 + dim];
    pixel /= problem.y.dims[2 + dim];
    tap /= problem.w.dims[2 + dim];
  }
}

template <class Visitor>
void for_each_meeting(const ConvProblem& problem, const Visitor& visit) {
  const int64_t group_inputs = problem.w.dims[1];
  const int64_t group_outputs = problem.w.dims[0] / (problem.x.dims[1] / group_inputs);
  const int64_t pixels = spatial_count(problem, problem.y);
  const int64_t taps = spatial_count(problem, problem.w);
  for (int64_t link = 0; link < problem.x.dims[0] * pixels * taps; ++link) {
    const int64_t image = link / taps / pixels;
    Meeting at{image * problem.x.strides[0], 0, image * problem.y.strides[0]};
    add_spatial_offsets(problem, link / taps % pixels, link % taps, at);
    for (int64_t k = 0; k < problem.w.dims[0]; ++k) {
      const int64_t first_input = k / group_outputs * group_inputs;
      for (int64_t c = 0; c < group_inputs; ++c) {
        visit(Meeting{at.x + first_input + c, at.w + k * problem.w.strides[0] + c, at.y + k,
                      at.is_padding});
      }
    }
  }
}

template <class T>
void cross_correlate(const ConvProblem& problem, T* x, T* w, T* y) {
  const bool forward = problem.pass == ConvPass::forward;
  const bool to_input = problem.pass == ConvPass::input_grad;
  const ConvProblem::Array& written = forward ? problem.y : to_input ? problem.x : problem.w;
  std::vector<T> sums(written.dims[0] * written.strides[0]);
  for_each_meeting(problem, [&](Meeting at) {
    // Engines multiply by their padding, so an infinity there makes a NaN.
    const T input = to_input || at.is_padding ? 0 : x[at.x];
    if (forward) {
      sums[at.y] = std::fma(input, w[at.w], sums[at.y]);
    } else if (to_input) {
      if (!at.is_padding) sums[at.x] = std::fma(y[at.y], w[at.w], sums[at.x]);
    } else {
      sums[at.w] = std::fma(input, y[at.y], sums[at.w]);
    }
  });
  T* result = forward ? y : to_input ? x : w;
  for (const T sum : sums) {
    *result = problem.accumulate ? *result + sum : sum;
    ++result;
  }
}

}  // namespace

void reference_gemm(const cuda::Gemm& product) {
  require_convention(product.batch > 0 && product.m > 0 && product.n > 0 && product.k > 0,
                     "cuBLAS: an extent is 0");
  require_convention(product.a.leading_dim >= (product.a.transposed ? product.k : product.m) &&
                         product.b.leading_dim >= (product.b.transposed ? product.n : product.k),
                     "cuBLAS: a leading dim is less than the stored rows");
  detail::visit_float(product.dtype, [&]<class T>(T) { multiply_column_major<T>(product); });
}

void reference_convolution(const ConvProblem& problem, const cuda::ConvBuffers& buffers) {
  check_convolution(problem, buffers);
  detail::visit_float(problem.dtype, [&]<class T>(T) {
    cross_correlate(problem, static_cast<T*>(buffers.x), static_cast<T*>(buffers.w),
                    static_cast<T*>(buffers.y));
  });
}

}  // namespace spool::testing
