// Matmuls and convolutions on random data, launched as descriptors.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "devices/kernels/conv.h"
#include "devices/kernels/matmul.h"
#include "tests/support/check.h"
#include "tests/support/dice.h"

namespace spool::testing {

using Paths = std::set<std::string>;

struct ProductResult {
  std::string path;
  Tensor values;
};

/// A product with its operands. In f64 they hold the same values as in f32.
class ProductCase {
 public:
  /// The descriptors' dtypes and pointers are ignored.
  explicit ProductCase(const kernels::Matmul& matmul, bool has_bias = false);
  explicit ProductCase(const kernels::Conv& conv, bool has_bias = false);

  ProductResult run(DType dtype = DType::f32) const;
  /// The portable kernel's result in f64.
  Tensor exact() const;
  std::string description() const;

  Tensor a;
  Tensor b;
  /// Runs it twice with one `KeptForms`, and checks that the bits agree.
  bool keeps_forms = false;
  /// If set, runs an f32 convolution in place of the backend, and names its path.
  std::function<std::string(const kernels::Conv&)> algorithm;

 private:
  void draw_operands(int64_t a_size, int64_t b_size, int64_t result_size, int64_t bias_size);

  kernels::Matmul matmul_ = {};
  kernels::Conv conv_ = {};
  bool is_conv_;
  Tensor bias_;
  Tensor held_;  ///< What the result's memory holds beforehand.
};

/// The largest error as a share of the largest exact value. Infinite if `actual` holds a NaN.
double relative_error(const Tensor& actual, const Tensor& exact);

kernels::WindowAxis window_axis(int64_t input, int64_t size, int64_t stride = 1,
                                int64_t dilation = 1, int64_t pad_before = 0,
                                int64_t pad_after = 0);

/// A 2-D convolution with stride 1 that keeps the image's size.
kernels::Conv same_conv(kernels::ConvPass pass, int64_t batch, int64_t side, int64_t in_channels,
                        int64_t out_channels, int64_t height = 3, int64_t width = 3);

kernels::Matmul plain_matmul(int64_t m, int64_t k, int64_t n, bool a_transposed = false,
                             bool b_transposed = false);

/// Checks f32 and f64 on each SIMD target, and returns the paths that f32 took.
Paths check_against_portable(const ProductCase& product, double f32_error = 3e-6);

/// Leaves out the target that only emulates vectors, where the tuned products decline.
void for_each_vector_target(detail::FunctionRef<void()> action);

inline constexpr kernels::ConvPass conv_passes[] = {
    kernels::ConvPass::forward, kernels::ConvPass::input_grad, kernels::ConvPass::filter_grad};

}  // namespace spool::testing
