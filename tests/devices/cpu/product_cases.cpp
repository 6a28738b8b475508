#include "tests/devices/cpu/product_cases.h"

#include <fmt/format.h>

#include <cmath>

#include "core/tensor_access.h"
#include "devices/cpu/gemm/tile.h"
#include "devices/kept_forms.h"
#include "tests/support/kernel_choice.h"

namespace spool::testing {
namespace {

using detail::TensorAccess;

/// Elements on either side of a result, which no kernel may change.
constexpr int64_t result_margin = 16;

Tensor copy_as(const Tensor& x, DType dtype) {
  if (!x.defined()) return x;
  Tensor copy = TensorAccess::allocate(x.shape(), dtype);
  const auto* from = static_cast<const float*>(TensorAccess::data(x));
  detail::visit_float(dtype, [&]<class T>(T) {
    std::copy_n(from, x.numel(), static_cast<T*>(TensorAccess::writable(copy)));
  });
  return copy;
}

int64_t operand_size(const kernels::Matmul::Operand& operand, int64_t batch, int64_t matrix) {
  return (batch - 1) * operand.batch_stride + matrix;
}

}  // namespace

ProductCase::ProductCase(const kernels::Matmul& matmul, bool has_bias)
    : matmul_(matmul), is_conv_(false) {
  draw_operands(operand_size(matmul.a, matmul.batch, matmul.m * matmul.k),
                operand_size(matmul.b, matmul.batch, matmul.k * matmul.n),
                matmul.batch * matmul.m * matmul.n, has_bias ? matmul.n : 0);
}

ProductCase::ProductCase(const kernels::Conv& conv, bool has_bias) : conv_(conv), is_conv_(true) {
  const int64_t x = conv.window.batch * conv.window.input_pixels() * conv.in_channels;
  const int64_t y = conv.window.batch * conv.window.output_pixels() * conv.out_channels;
  const int64_t filter = conv.window.taps() * conv.in_channels / conv.groups * conv.out_channels;
  switch (conv.pass) {
    case kernels::ConvPass::forward:
      draw_operands(x, filter, y, has_bias ? conv.out_channels : 0);
      break;
    case kernels::ConvPass::input_grad: draw_operands(y, filter, x, 0); break;
    case kernels::ConvPass::filter_grad: draw_operands(x, y, filter, 0); break;
  }
}

void ProductCase::draw_operands(int64_t a_size, int64_t b_size, int64_t result_size,
                                int64_t bias_size) {
  a = random_tensor({a_size}, 1);
  b = random_tensor({b_size}, 2);
  held_ = random_tensor({result_size + 2 * result_margin}, 3);
  if (bias_size > 0) bias_ = random_tensor({bias_size}, 4);
}

ProductResult ProductCase::run(DType dtype) const {
  const Tensor left = copy_as(a, dtype);
  const Tensor right = copy_as(b, dtype);
  const Tensor bias = copy_as(bias_, dtype);
  const Tensor memory = copy_as(held_, dtype);
  const int64_t size = memory.numel() - 2 * result_margin;
  const Tensor result = TensorAccess::view(memory, {size}, result_margin);

  kernels::Conv conv = conv_;
  kernels::Matmul matmul = matmul_;
  conv.dtype = matmul.dtype = dtype;
  conv.a = matmul.a.data = TensorAccess::data(left);
  conv.b = matmul.b.data = TensorAccess::data(right);
  conv.bias = matmul.bias = TensorAccess::data(bias);
  kernels::KeptForms kept(right.numel() * size_of(dtype));
  if (keeps_forms && conv.pass != kernels::ConvPass::filter_grad) conv.kept = matmul.kept = &kept;
  const auto run_into = [&](const Tensor& to) -> std::string {
    conv.result = matmul.y = TensorAccess::writable(to);
    if (algorithm && dtype == DType::f32) return algorithm(conv);
    return is_conv_ ? kernels::launch(Device::cpu(), conv) : kernels::launch(Device::cpu(), matmul);
  };
  const std::string path = run_into(result);
  if (keeps_forms) {
    const Tensor again = TensorAccess::view(copy_as(held_, dtype), {size}, result_margin);
    CHECK(run_into(again) == path);
    CHECK(has_same_bits(again, result));
  }

  for (const int64_t first : {int64_t{0}, result_margin + size}) {
    CHECK(has_same_bits(TensorAccess::view(memory, {result_margin}, first),
                        copy_as(TensorAccess::view(held_, {result_margin}, first), dtype)));
  }
  return {path, result};
}

Tensor ProductCase::exact() const {
  Tensor values;
  with_portable_kernels([&] { values = run(DType::f64).values; });
  return values;
}

std::string ProductCase::description() const {
  if (!is_conv_) {
    return fmt::format("{} x [{},{}]{} * [{},{}]{}", matmul_.batch, matmul_.m, matmul_.k,
                       matmul_.a.transposed ? " transposed" : "", matmul_.k, matmul_.n,
                       matmul_.b.transposed ? " transposed" : "");
  }
  std::string text =
      fmt::format("pass {}, batch {}, {} to {} channels in {} groups", static_cast<int>(conv_.pass),
                  conv_.window.batch, conv_.in_channels, conv_.out_channels, conv_.groups);
  for (const kernels::WindowAxis& axis : conv_.window.axes) {
    text += fmt::format("; {} k{} s{} d{} p{},{}", axis.input, axis.size, axis.stride,
                        axis.dilation, axis.pad_before, axis.pad_after);
  }
  return text;
}

double relative_error(const Tensor& actual, const Tensor& exact) {
  const auto* expected = static_cast<const double*>(TensorAccess::data(exact));
  double largest = 0;
  double error = 0;
  detail::visit_float(actual.dtype(), [&]<class T>(T) {
    const auto* values = static_cast<const T*>(TensorAccess::data(actual));
    for (int64_t i = 0, count = exact.numel(); i < count; ++i) {
      largest = std::fmax(largest, std::fabs(expected[i]));
      error =
          std::isnan(values[i]) ? HUGE_VAL : std::fmax(error, std::fabs(values[i] - expected[i]));
    }
  });
  return error == 0 ? 0 : error / largest;
}

kernels::WindowAxis window_axis(int64_t input, int64_t size, int64_t stride, int64_t dilation,
                                int64_t pad_before, int64_t pad_after) {
  kernels::WindowAxis axis = {input, 1, size, stride, dilation, pad_before, pad_after};
  axis.output = (input + pad_before + pad_after - axis.span()) / stride + 1;
  return axis;
}

kernels::Conv same_conv(kernels::ConvPass pass, int64_t batch, int64_t side, int64_t in_channels,
                        int64_t out_channels, int64_t height, int64_t width) {
  kernels::Conv conv = {};
  conv.pass = pass;
  conv.window.batch = batch;
  conv.window.axes[1] = window_axis(side, height, 1, 1, height / 2, height / 2);
  conv.window.axes[2] = window_axis(side, width, 1, 1, width / 2, width / 2);
  conv.in_channels = in_channels;
  conv.out_channels = out_channels;
  conv.groups = 1;
  return conv;
}

kernels::Matmul plain_matmul(int64_t m, int64_t k, int64_t n, bool a_transposed,
                             bool b_transposed) {
  return {DType::f32, 1, m, n, k, {nullptr, a_transposed}, {nullptr, b_transposed}, nullptr};
}

Paths check_against_portable(const ProductCase& product, double f32_error) {
  INFO(product.description());
  const Tensor exact = product.exact();
  Paths paths;
  for_each_vector_target([&] {
    const ProductResult single = product.run(DType::f32);
    CHECK(relative_error(single.values, exact) <= f32_error);
    paths.insert(single.path);
    const ProductResult twice = product.run(DType::f64);
    CHECK(relative_error(twice.values, exact) <= 1e-13);
    CHECK(twice.path != kernels::portable_path);
  });
  return paths;
}

void for_each_vector_target(detail::FunctionRef<void()> action) {
  for_each_simd_target([&] {
    if (cpu::product::tile_kernels<float>()) action();
  });
}

}  // namespace spool::testing
