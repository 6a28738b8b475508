#pragma once

#include <spool/spool.h>

namespace spool::testing {

/// A training step with every kind of state: weights, moments, running statistics and a generator.
struct SmallStep {
  Device device;
  ParameterStore store{{.device = device, .seed = 3}};
  Conv conv{store.root() / "conv", 2, 4, {.window = {3, 3}, .padding = Padding::same}};
  BatchNorm norm{store.root() / "norm", 4};
  Dropout drop{store.root() / "drop", 0.25};
  Embedding table{store.root() / "table", 5, 4};
  LayerNorm last{store.root() / "last", 4};
  Adam optimizer{};

  /// Takes images [3,6,6,2] and labels [3] below 4.
  Tensor operator()(const Tensor& images, const Tensor& labels) {
    Tape tape(store.trainable());
    const Function block = recompute([&](const Tensor& x) { return tanh(conv(x)); });
    const Tensor pooled = max_pool(norm(block(images), Mode::train), {.window = 2});
    const Tensor places = table(arange(3, {.dtype = DType::i64, .device = device}));
    const Tensor features = global_avg_pool(drop(pooled, Mode::train)) + places;
    Tensor loss = cross_entropy(last(features), labels);
    optimizer.step(tape.gradient(loss));
    return loss;
  }
};

}  // namespace spool::testing
