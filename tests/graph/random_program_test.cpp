// Random programs of the registry's ops, compiled and eager, with each fusion forced on and off.
#include "tests/graph/forced.h"
#include "tests/support/dice.h"
#include "tests/support/op_samples.h"

namespace spool::testing {
namespace {

/// Grows a graph of images [batch, 6, 6, channels]. The same seed makes the same calls.
class RandomGraph {
 public:
  RandomGraph(uint64_t seed, const OpSamples& samples, DType dtype)
      : dice_(seed), samples_(samples), dtype_(dtype) {}

  /// Some inner values, a loss, and its gradients for some of the leaves.
  Tensors run() {
    Tape tape;
    tape_ = trains_ ? &tape : nullptr;
    pool_ = {leaf({batch_, 6, 6, 8})};
    for (int64_t i = dice_.between(3, 14); i > 0; --i) {
      pool_.push_back(grow(pick()));
      if (dice_.one_in(12)) results_.push_back(pool_.back());
      if (dice_.one_in(25)) results_.push_back(scalar(sum(pick()).item()));
    }
    const Tensor loss = mean(square(pool_.back())) + mean(pick());
    results_.push_back(loss);
    pool_.clear();
    if (!is_tracked(loss)) return results_;
    const Gradients gradients = tape.gradient(loss, {.allow_unused = true});
    for (const Tensor& x : leaves_) results_.push_back(gradients[x]);
    return results_;
  }

 private:
  Tensor leaf(const Shape& shape) {
    Tensor x = sample(shape, dice_.between(0, 1 << 20), dtype_);
    if (tape_ && !dice_.one_in(5)) leaves_.push_back(x = tape_->watch(x));
    return x;
  }

  /// Mostly the latest, so that chains form.
  Tensor pick() {
    return dice_.one_in(3) ? pool_[dice_.between(0, std::ssize(pool_) - 1)] : pool_.back();
  }

  Tensor with_channels(const Tensor& x, int64_t channels) {
    const int64_t size = dice_.one_in(4) ? 3 : 1;
    return conv(x, leaf({size, size, x.dim(-1), channels}) * 0.3, {.padding = Padding::same});
  }

  Tensor convolved(const Tensor& x) {
    const int64_t size = dice_.one_in(4) ? 3 : 1;
    const Tensor filter = leaf({size, size, x.dim(-1), dice_.one_of({3, 8, x.dim(-1)})});
    const Tensor bias = dice_.flip() ? leaf(filter.dim(-1)) : Tensor();
    return conv(x, filter, {.padding = Padding::same, .bias = bias});
  }

  Tensor normalized(const Tensor& x) {
    const Tensor scale = leaf(x.dim(-1));
    const Tensor bias = leaf(x.dim(-1));
    const BatchNormOptions options{
        .eps = 0.01, .activation = dice_.flip() ? Activation::relu : Activation::none};
    if (trains_ != dice_.one_in(4)) return batch_norm(x, scale, bias, options);
    return batch_norm_inference(x, scale, bias, leaf(x.dim(-1)),
                                to(random_tensor(x.dim(-1), 1, dtype_, 1, 9), x.device()), options);
  }

  Tensor like(const Tensor& x) {
    const Tensor other = pick();
    return other.shape() == x.shape() ? other : with_channels(other, x.dim(-1));
  }

  /// Any sample, on inputs that hang on `x`, but stay where it is smooth.
  Tensor through_sample(const Tensor& x) {
    const OpSample& chosen = samples_[dice_.between(0, std::ssize(samples_) - 1)];
    const Tensor nudge = 1 + tanh(mean(x)) * 1e-4;
    Tensors inputs;
    for (const Tensor& given : chosen.inputs) {
      const Tensor input = to(given, x.device());
      inputs.push_back(is_floating(input.dtype()) ? cast(input, dtype_) * nudge : input);
    }
    Tensor y = x;
    for (const Tensor& output : chosen.f(inputs)) y = y + tanh(sum(cast(output, dtype_)) * 0.1);
    return y;
  }

  Tensor grow(const Tensor& x) {
    const PoolOptions same{.window = 3, .strides = 1, .padding = Padding::same};
    switch (dice_.between(0, 19)) {
      case 0: return convolved(x);
      case 1:
      case 2: return normalized(convolved(x));
      case 3: return normalized(x);
      case 4: {
        const Tensor first = normalized(with_channels(x, 8));
        return concat({first, dice_.one_in(4) ? tanh(x) : normalized(convolved(x))}, -1);
      }
      case 5: return relu(like(x) + x);
      case 6: return relu(normalized(with_channels(x, x.dim(-1))) + x);
      case 7: return x * sigmoid(like(x));
      case 8: return avg_pool(x, same);
      case 9: return max_pool(dice_.flip() ? relu(x) : x, same);
      case 10: return x - mean(x, dice_.between(0, 3), {.keepdims = true});
      case 11: return gelu(x) * leaf(dice_.flip() ? Shape(x.dim(-1)) : Shape(batch_, 1, 1, 1));
      case 12: return softmax(x, dice_.between(0, 3));
      case 13: return reshape(sin(reshape(x, {dice_.one_of({1, batch_, 6}), -1})), x.shape());
      case 14: {
        const int64_t axis = dice_.between(0, 3);
        const Tensors parts = split_sizes(x, {1, x.dim(axis) - 1}, axis);
        return concat({parts[1] * 2, parts[0]}, axis);
      }
      case 15: return dropout(x, 0.3, generator_);
      case 16: return where(x < 0.1, clamp(x, -0.5, 0.5), x - max(x, 2, {.keepdims = true}));
      default: return through_sample(x);
    }
  }

  Dice dice_;
  const OpSamples& samples_;
  DType dtype_;
  int64_t batch_ = dice_.between(2, 11);
  bool trains_ = !dice_.one_in(3);
  Generator generator_{7};
  Tape* tape_ = nullptr;
  Tensors leaves_;
  Tensors pool_;
  Tensors results_;
};

OpSamples runnable_samples() {
  OpSamples samples = all_op_samples();
  std::erase_if(samples,
                [](const OpSample& one) { return one.cpu_only && !device_under_test().is_cpu(); });
  return samples;
}

/// All on, each one off in turn, and each one on alone.
std::vector<graph::Switches> switch_settings() {
  using graph::Switches;
  const std::array flags = {&Switches::keeps_weights, &Switches::fuses_epilogues,
                            &Switches::fuses_bands,   &Switches::runs_blocks,
                            &Switches::reorders,      &Switches::masks_pooled_gradients};
  std::vector<Switches> settings(2, forced_switches);
  settings[1].minds_memory = true;
  for (const auto flag : flags) {
    settings.emplace_back(forced_switches).*flag = false;
    Switches& alone = settings.emplace_back(forced_switches);
    for (const auto other : flags) alone.*other = other == flag;
  }
  return settings;
}

TEST_CASE("random programs give eager's values and gradients, with each fusion on and off") {
  const OpSamples samples = runnable_samples();
  const char* const wanted = std::getenv("SPOOL_RANDOM_PROGRAMS");
  const int programs = wanted ? std::stoi(wanted) : device_under_test().is_cpu() ? 150 : 3;
  const Profiler profiler;
  for (int seed = 0; seed < programs; ++seed) {
    const Function program = [&] { return RandomGraph(seed, samples, DType::f64).run(); };
    const Tensors expected = program(Tensors());
    const Function compiled = compile(program);
    int setting = 0;
    for (graph::Switches switches : switch_settings()) {
      INFO("seed ", seed, ", setting ", setting);
      switches.block_bytes = int64_t{2000} << ++setting % 3 * 3;
      const Forced forced(switches);
      check_all_close(compiled(Tensors()), expected);
    }
  }
  for (const char* fused : {"conv+batch_norm+add+relu", "batch_norm+concat", "conv+moments",
                            "+batch_norm_sums", "+conv_filter_grad"}) {
    CHECK((!device_under_test().is_cpu() || has_run(profiler, fused)));
  }
}

TEST_CASE("random programs repeat their bits on any number of threads, from the first call") {
  const OpSamples samples = runnable_samples();
  const Forced forced;
  for (int seed = 1000; seed < (device_under_test().is_cpu() ? 1040 : 1002); ++seed) {
    INFO("seed ", seed);
    const Function compiled = compile([&] { return RandomGraph(seed, samples, DType::f32).run(); });
    const Tensors first = compiled(Tensors());
    for (const int count : {1, 3})
      with_threads(count, [&] { check_all_same(compiled(Tensors()), first); });
  }
}

TEST_CASE("every registered op gives eager's values and gradients when its inputs are waiting") {
  for (const OpSample& one : runnable_samples()) {
    INFO(one.label);
    const Function f = [&](Tensors inputs) {
      for (Tensor& x : inputs)
        x = is_floating(x.dtype()) ? to(x, device_under_test()) * 1 : to(x, device_under_test());
      auto [outputs, pullback] = vjp(one.f, inputs);
      Tensors cotangents;
      for (const Tensor& y : outputs)
        cotangents.push_back(is_floating(y.dtype()) ? y + 1 : Tensor());
      std::ranges::copy(pullback(cotangents), std::back_inserter(outputs));
      return outputs;
    };
    const Forced forced;
    check_all_close(compile(f)(one.inputs), f(one.inputs));
  }
}

}  // namespace
}  // namespace spool::testing
