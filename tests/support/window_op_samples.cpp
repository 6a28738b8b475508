#include <spool/block.h>
#include <spool/conv.h>
#include <spool/pool.h>
#include <spool/resize.h>
#include <spool/transforms.h>

#include "tests/support/check.h"
#include "tests/support/op_samples.h"

namespace spool::testing {
namespace {

Tensor window_operand(const Shape& shape, uint64_t seed) {
  return random_tensor(shape, seed, DType::f64);
}

/// Shuffled values in [-1, 1) that are at least 0.005 apart, so that no step changes a maximum.
Tensor spaced_values(const Shape& shape) {
  std::vector<double> values(shape.numel());
  for (int64_t i = 0; i < shape.numel(); ++i) values[i] = (i * 149 % 397) / 198.5 - 1;
  return tensor(values, shape);
}

OpSamples pool_samples() {
  const PoolOptions overlapping = {.window = 3, .strides = 2, .padding = Padding::same};
  const PoolOptions dilated = {.window = 2,
                               .strides = 2,
                               .dilations = {1, 2},
                               .padding = {{1, 0}, {1, 1}},
                               .rounding = Rounding::ceil,
                               .layout = "NCHW",
                               .count_padding = true};
  const Tensor image = spaced_values({1, 5, 4, 2});
  const Tensor pooled = window_operand({1, 3, 2, 2}, 1);
  return {
      {"max_pool", [=](const Tensor& x) { return max_pool(x, overlapping); }, {image}},
      {"max_pool, dilated", [=](const Tensor& x) { return max_pool(x, dilated); }, {image}},
      {"max_pool across depth",
       [](const Tensor& x) { return max_pool(x, {.window = {1, 1, 1, 2}}); },
       {spaced_values({1, 2, 2, 6})}},
      {"max_pool_with_argmax",
       [=](const Tensor& x) {
         const auto [values, argmax] = max_pool_with_argmax(x, overlapping);
         return std::array{values, argmax};
       },
       {image}},
      {"max_pool_grad",
       [=](const Tensor& x, const Tensor& dy) { return max_pool_grad(x, dy, overlapping); },
       {image, pooled}},
      {"max_pool_grad_with_argmax",
       [=](const Tensor& x, const Tensor& dy) {
         const Tensor argmax = max_pool_with_argmax(x, overlapping).argmax;
         return max_pool_grad_with_argmax(dy, argmax, x.shape(), overlapping);
       },
       {image, pooled}},
      {"max_unpool",
       [=](const Tensor& x) {
         const auto [values, argmax] = max_pool_with_argmax(x, overlapping);
         return max_unpool(values, argmax, x.shape(), overlapping);
       },
       {image}},
      {"avg_pool", [=](const Tensor& x) { return avg_pool(x, overlapping); }, {image}},
      {"avg_pool, dilated", [=](const Tensor& x) { return avg_pool(x, dilated); }, {image}},
      {"avg_pool_grad",
       [=](const Tensor& dy) { return avg_pool_grad(dy, image.shape(), overlapping); },
       {pooled}},
  };
}

OpSamples conv_samples() {
  const ConvOptions strided = {.strides = 2, .padding = Padding::same};
  const Tensor image = window_operand({1, 4, 5, 2}, 2);
  const Tensor filter = window_operand({3, 2, 2, 3}, 3);
  const Tensor output = window_operand({1, 2, 3, 3}, 4);
  return {
      {"conv",
       [=](const Tensor& x, const Tensor& w) { return conv(x, w, strided); },
       {image, filter}},
      {"conv with bias and relu",
       [](const Tensor& x, const Tensor& w, const Tensor& b) {
         return conv(x, w, {.bias = b, .activation = Activation::relu});
       },
       {image, filter, window_operand({3}, 5)}},
      {"conv, grouped and dilated",
       [](const Tensor& x, const Tensor& w) {
         return conv(x, w, {.dilations = 2, .padding = {{2, 1}}, .layout = "NCW", .groups = 2});
       },
       {window_operand({2, 4, 5}, 6), window_operand({2, 2, 4}, 7)}},
      {"conv of two equal shapes",
       [](const Tensor& x, const Tensor& w) { return conv(x, w, {.padding = 1}); },
       {window_operand({2, 2, 2, 2}, 8), window_operand({2, 2, 2, 2}, 9)}},
      {"conv gradients that accumulate",
       [=](const Tensor& x, const Tensor& w, const Tensor& dy) {
         const auto twice = [&](const Tensor& t) {
           return conv(t, w, strided) * conv(t, w + 1, strided);
         };
         return grad(twice, dy)(x);
       },
       {image, filter, output}},
      {"conv_input_grad",
       [=](const Tensor& w, const Tensor& dy) {
         return conv_input_grad(w, dy, image.shape(), strided);
       },
       {filter, output}},
      {"conv_filter_grad",
       [=](const Tensor& x, const Tensor& dy) {
         return conv_filter_grad(x, dy, filter.shape(), strided);
       },
       {image, output}},
      {"conv_transpose",
       [](const Tensor& x, const Tensor& w, const Tensor& b) {
         return conv_transpose(x, w, {.strides = 2, .padding = 1, .bias = b, .output_padding = 1});
       },
       {output, filter, window_operand({2}, 10)}},
  };
}

OpSamples block_and_resize_samples() {
  const Tensor image = spaced_values({1, 4, 5, 2});
  return {
      {"space_to_batch",
       [](const Tensor& x) { return space_to_batch(x, {2, 3}, Margins{{1, 1}, {0, 1}}); },
       {image}},
      {"batch_to_space",
       [](const Tensor& x) { return batch_to_space(x, 2, Margins{{1, 0}, {0, 1}}); },
       {window_operand({4, 2, 2, 2}, 11)}},
      {"space_to_depth",
       [](const Tensor& x) { return space_to_depth(x, 2); },
       {window_operand({1, 2, 4, 2}, 12)}},
      {"depth_to_space",
       [](const Tensor& x) { return depth_to_space(x, 2, {.layout = "NCHW"}); },
       {image}},
      {"resize_nearest", [](const Tensor& x) { return resize_nearest(x, {6, 3}); }, {image}},
      {"resize_bilinear", [](const Tensor& x) { return resize_bilinear(x, {6, 3}); }, {image}},
      {"resize_bicubic", [](const Tensor& x) { return resize_bicubic(x, {6, 3}); }, {image}},
      {"antialiased resize",
       [](const Tensor& x) { return resize_bicubic(x, {2, 7}, {.antialias = true}); },
       {image}},
      {"adaptive_avg_pool", [](const Tensor& x) { return adaptive_avg_pool(x, 3); }, {image}},
      {"adaptive_max_pool", [](const Tensor& x) { return adaptive_max_pool(x, 3); }, {image}},
      {"global_avg_pool", [](const Tensor& x) { return global_avg_pool(x); }, {image}},
      {"global_max_pool", [](const Tensor& x) { return global_max_pool(x); }, {image}},
  };
}

}  // namespace

OpSamples window_op_samples() {
  OpSamples samples;
  for (const OpSamples& family : {pool_samples(), conv_samples(), block_and_resize_samples()}) {
    for (const OpSample& sample : family) samples.push_back(sample);
  }
  return samples;
}

}  // namespace spool::testing
