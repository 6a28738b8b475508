// What the tests of `compile` share.
#pragma once

#include <spool/spool.h>

#include <algorithm>
#include <cmath>

#include "autograd/op/thread_state.h"
#include "graph/switches.h"
#include "tests/support/check.h"
#include "tests/support/kernel_choice.h"

namespace spool::testing {

using Tensors = std::vector<Tensor>;

/// Makes every op wait and every fusion fire, however small its tensors.
inline constexpr graph::Switches forced_switches{
    .minds_memory = false, .least_bytes = 0, .block_bytes = 2000, .least_blocks = 1};

struct Forced : detail::ScopedValue<graph::Switches> {
  explicit Forced(const graph::Switches& chosen = forced_switches)
      : ScopedValue(graph::switches, chosen) {}
};

inline Tensor sample(const Shape& shape, uint64_t seed, DType dtype = DType::f64) {
  return to(random_tensor(shape, seed, dtype), device_under_test());
}

/// To rounding, beside the largest finite element of each.
inline void check_all_close(const Tensors& actual, const Tensors& expected) {
  REQUIRE(actual.size() == expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    INFO("result ", i);
    double largest = 1;
    for (const double value : expected[i].to_vector<double>()) {
      if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
    }
    CHECK(is_close(actual[i], expected[i],
                   {0, largest * (expected[i].dtype() == DType::f64 ? 1e-9 : 3e-5)}));
  }
}

inline void check_all_same(const Tensors& actual, const Tensors& expected) {
  REQUIRE(actual.size() == expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) CHECK(has_same_bits(actual[i], expected[i]));
}

inline Tensors values_of(const ParameterStore& store) {
  Tensors values;
  for (const auto& [name, value] : store.values()) values.push_back(value);
  return values;
}

inline bool has_run(const Profiler& profiler, const std::string& op) {
  return std::ranges::any_of(
      profiler.ops(), [&](const OpProfile& row) { return row.op.find(op) != std::string::npos; });
}

/// Two branches and a shortcut, with every kind of state.
struct BranchedNet {
  DType dtype = DType::f64;
  Precision precision = Precision::f32;
  ParameterStore store{
      {.dtype = dtype, .device = device_under_test(), .seed = 5, .precision = precision}};
  Sequential stem = unit("stem", 2, 8, 3);
  Sequential point = unit("point", 8, 8, 1);
  Sequential wide = unit("wide", 8, 16, 3);
  Conv mix{store.root() / "mix", 24, 8, {.window = 1}};
  BatchNorm mix_norm{store.root() / "mix_norm", 8};
  Dropout drop{store.root() / "drop", 0.2};
  Linear head{store.root() / "head", 8, 3};
  SGD optimizer{{.learning_rate = 0.1, .schedule = one_cycle(20), .momentum = 0.9}};

  Sequential unit(const char* name, int64_t in, int64_t out, int64_t window) const {
    return {Conv(store.root() / name / "conv", in, out,
                 {.window = window, .padding = Padding::same, .bias = false}),
            BatchNorm(store.root() / name / "norm", out, {.activation = Activation::relu})};
  }

  Tensor logits(const Tensor& images, Mode mode) const {
    const Tensor x = max_pool(stem(images, mode), {.window = 2, .strides = 1});
    const Tensor joined = concat({point(x, mode), wide(x, mode)}, -1);
    return head(drop(global_avg_pool(relu(mix_norm(mix(joined), mode) + x)), mode));
  }

  Tensor step(const Tensor& images, const Tensor& labels, Mode mode = Mode::train) {
    Tape tape(store.trainable());
    Tensor loss = cross_entropy(logits(images, mode), labels);
    optimizer.step(tape.gradient(loss));
    return loss;
  }

  Function stepper() {
    return [this](const Tensor& images, const Tensor& labels) { return step(images, labels); };
  }

  Tensors batch(int64_t size, uint64_t seed) const {
    return {sample({size, 7, 7, 2}, seed, dtype),
            Generator(seed).integers({size}, 0, 3, {.device = device_under_test()})};
  }
};

}  // namespace spool::testing
