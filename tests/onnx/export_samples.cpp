#include "tests/onnx/export_samples.h"

#include <spool/spool.h>

#include <algorithm>

#include "tests/support/check.h"

namespace spool::testing {
namespace {

using Samples = std::vector<ExportSample>;

Tensor weights_of(const Shape& shape) { return random_tensor(shape, shape.numel()) * 0.5; }

Tensor convolved(X x, const ConvOptions& options = {.padding = Padding::same}) {
  return conv(x, weights_of({3, 3, x.dim(-1) / options.groups, 4}), options);
}

Samples image_samples() {
  Samples samples;
  const auto add = [&](const std::string& label, const std::function<Tensor(X)>& middle) {
    samples.push_back({"images, " + label,
                       [middle](X x) { return convolved(middle(convolved(x * 2 - 1))); },
                       {random_tensor({4, 8, 6, 3}, 1)}});
  };
  const Tensor scale = weights_of(4);
  add("strided",
      [](X x) { return convolved(x, {.strides = 2, .padding = Padding::same, .groups = 2}); });
  add("transposed", [=](X x) {
    return conv_transpose(
        x, weights_of({3, 2, 5, 4}),
        {.strides = 2, .padding = {1, 0}, .bias = weights_of(5), .output_padding = {1, 0}});
  });
  for (const Rounding rounding : {Rounding::floor, Rounding::ceil, Rounding::round}) {
    for (const int64_t padding : {0, 1}) {
      const PoolOptions pool = {
          .window = {3, 2}, .strides = {2, 3}, .padding = padding, .rounding = rounding};
      PoolOptions counting = pool;
      counting.count_padding = true;
      add("pools " + std::to_string(samples.size()), [=](X x) {
        return concat({max_pool(x, pool), avg_pool(x, pool), avg_pool(x, counting)}, -1);
      });
    }
  }
  add("dilated pool", [](X x) {
    return max_pool(x, {.window = 2, .strides = 1, .dilations = 4, .padding = Padding::same});
  });
  add("adaptive", [](X x) { return adaptive_max_pool(x, {3, 2}) + adaptive_avg_pool(x, {3, 2}); });
  add("gated", [](X x) {
    const Tensor gates = linear(global_avg_pool(x) + global_max_pool(x), weights_of({4, 4}));
    return x * reshape(sigmoid(gates), {x.dim(0), 1, 1, 4});
  });
  add("norms", [=](X x) {
    return batch_norm_inference(x, scale, scale, scale, exp(scale),
                                {.activation = Activation::relu}) +
           group_norm(x, 2, scale, scale) + batch_norm(x, scale, scale) +
           local_response_norm(x, 2, {.alpha = 1});
  });
  add("resizes", [](X x) {
    return resize_nearest(x, {16, 9}) + resize_bilinear(x, {16, 9}) + resize_bicubic(x, {16, 9}) +
           resize_bilinear(x, {16, 9}, {.alignment = PixelAlignment::corners});
  });
  add("antialias", [](X x) { return resize_bilinear(x, 3, {.antialias = true}); });
  add("depth", [](X x) {
    return depth_to_space(space_to_depth(x, 2, {.channel_major = true}), 2) +
           depth_to_space(space_to_depth(x, 2), 2, {.channel_major = true});
  });
  add("arranged", [](X x) {
    const Tensor part = slice(flip(x, {1, 3}), {0, 1, 0, 1}, {x.dim(0), 7, 6, 4}, {1, 2, 1, 1});
    return softmax(pad(split(part, 3, -1)[1], {0, {1, 2}, 0, {0, 1}}, 0.5));
  });
  add("unpooled", [](X x) {
    const auto [values, places] = max_pool_with_argmax(x, {.window = 2});
    return max_unpool(tanh(values), places, x.shape(), {.window = 2});
  });
  add("dense between", [](X x) {
    const Tensor code = linear(flatten(x, 1), weights_of({192, 30}),
                               {.bias = weights_of(30), .activation = Activation::relu});
    return reshape(code, {-1, 3, 2, 5});
  });
  add("a decoder", [](X x) {
    const Tensor each = weights_of(192);
    const Tensor flat =
        batch_norm_inference(leaky_relu(flatten(x, 1)), each, each, each, exp(each));
    const Tensor code = gelu(linear(flat * flat + each, weights_of({192, 192}) / 8));
    return reshape(batch_norm_inference(code, each, each, each, exp(each)), x.shape());
  });
  const Parameter places("places", weights_of({8, 6, 4}));
  add("learned places", [=](X x) { return x + places.value(); });
  samples.push_back({"images, channels first",
                     [filter = Parameter("filter", weights_of({1, 1, 3, 2}))](X x) {
                       return conv(x, filter.value(), {.layout = "NCHW", .bias = weights_of(2)});
                     },
                     {random_tensor({2, 3, 10, 10}, 1)}});
  return samples;
}

Samples batch_samples() {
  const ParameterStore store;
  const LSTM lstm(store.root() / "lstm", 4, 5, {.layers = 2, .bidirectional = true});
  const GRU gru(store.root() / "gru", 4, 5, {.bias = false});
  const MultiHeadAttention attention(store.root() / "attention", 4, 2);
  const LayerNorm norm(store.root() / "norm", 4);
  const Embedding embedding(store.root() / "embedding", 4, 4);
  // Each dim is the batch size too.
  const Tensor cube = random_tensor({4, 4, 4}, 2);
  const Tensor labels = tensor<int64_t>({3, 0, 2, 1});
  return {
      {"lstm",
       [=](X x) {
         const auto [y, state] = lstm(x);
         return std::array{y, state.hidden, state.cell};
       },
       {cube}},
      {"gru with lengths",
       [=](X x, X lengths) {
         const auto [y, state] = gru(x, {.state = {ones({1, x.dim(0), 5})}, .lengths = lengths});
         return std::array{y, state.hidden};
       },
       {cube, labels}},
      {"transformer",
       [=](X ids, X x) {
         return attention(norm(x + unsqueeze(embedding(ids), 1)),
                          {.causal = true, .key_is_padding = sum(x, 2) > 0});
       },
       {labels, cube}},
      {"class token",
       [](X x) { return concat({broadcast_to(weights_of({1, 1, 4}), {x.dim(0), 1, 4}), x}, 1); },
       {cube}},
      {"over the batch",
       [](X x) {
         return sum(x, 0) / x.dim(0) + sum(square(x), 0) * (x.dim(0) + 1) + sum(x, {0, 1});
       },
       {cube}},
      {"pairs",
       [](X x) { return flatten(matmul(flatten(x, 1), transpose(flatten(x, 1))) + eye(x.dim(0))); },
       {cube}},
      {"last sample",
       [](X x) {
         return slice(x, -1, x.dim(0)) + reshape(transpose(x, {1, 0, 2}), {x.dim(0), 4, 4});
       },
       {cube}},
      {"top k",
       [](X x) {
         const auto [best, places] = top_k(x, 2);
         return std::array{best, places, argmax(x, 1)};
       },
       {cube}},
      {"loss",
       [](X x, X y) {
         return cross_entropy(mean(x, 1), y, {.label_smoothing = 0.1, .ignore_index = 2});
       },
       {cube, labels}},
      {"atrous",
       [](X x) {
         return batch_to_space(convolved(space_to_batch(x, {2, 3}, {{1, 1}, {0, 1}})), {2, 3},
                               {{1, 0}, {0, 2}});
       },
       {random_tensor({2, 4, 5, 2}, 3)}},
      {"channels first",
       [](X x) {
         return max_pool(conv(x, weights_of({3, 4, 2}), {.layout = "NCW"}),
                         {.window = 2, .layout = "NCW"});
       },
       {cube}},
      {"bytes",
       [](X x) { return std::array{maximum(x * 3, 7), where(x > 100, x, 1), max(x, 1), x, x}; },
       {cast(cube * 100 + 100, DType::u8)}},
      {"flags",
       [](X x) {
         return std::array{logical_or(x > 0, logical_not(x > -0.5)), any(x > 0.9, 1),
                           sum(x > 0, 2)};
       },
       {cube}},
      {"near zero",
       [](X x) { return std::array{expm1(x * 1e-9) * 1e9, log1p(x * 1e-9) * 1e9}; },
       {cube}},
      {"compiled",
       compile([](X x) { return recompute([](X y) { return gelu(y) * 2; })(x); }),
       {cube}},
      {"slope",
       grad([](X x) {
         return sum(tanh(linear(x, weights_of({4, 3}), {.activation = Activation::relu})));
       }),
       {cube}},
  };
}

}  // namespace

std::vector<Tensor> ExportSample::with_batch(int64_t size) const {
  std::vector<Tensor> batch = inputs;
  if (!has_batch) return batch;
  for (Tensor& x : batch) {
    x = take(x, Generator(size).integers(size, 0, x.dim(0)));
    if (is_floating(x.dtype())) x += random_tensor(x.shape(), size) * 0.1;
  }
  return batch;
}

std::vector<ExportSample> export_samples() {
  Samples samples = image_samples();
  std::ranges::copy(batch_samples(), std::back_inserter(samples));
  for (auto [label, f, inputs, cpu_only] : all_op_samples()) {
    for (Tensor& x : inputs) x = x.dtype() == DType::f64 ? cast(x, DType::f32) : x;
    std::ranges::replace(label, '/', '|');
    samples.push_back({"op " + label, f, inputs, false});
  }
  return samples;
}

}  // namespace spool::testing
