#include "tests/nn/fixtures.h"

namespace spool::testing {
namespace {

const std::vector<BatchNormLayerOptions> partial_norms = {
    {.scale = false}, {.bias = false}, {.scale = false, .bias = false}};

Tensor rows_of_wave() { return reshape(slice(wave(0), 0, 12), {4, 3}); }

TEST_CASE("a batch norm without its scale or bias matches PyTorch, and does not save them") {
  const TemporaryFolder folder;
  for (const BatchNormLayerOptions& options : partial_norms) {
    ParameterStore store = new_store(0, DType::f64);
    const BatchNorm norm(store.root() / "norm", 3, options);
    CHECK(has_values(norm.weight().value(), {1, 1, 1}));
    CHECK(norm.bias().has_value() == options.bias);
    for (const Parameter& p : store.trainable()) {
      p.assign(full_like(p.value(), p == norm.weight() ? 1.5 : 0.25));
    }
    Tape tape;
    const Tensor x = tape.watch(rows_of_wave());
    const Tensor y = norm(x, Mode::train);
    const Tensor slope = tape.gradient(sum(sin(y)))[x];
    const std::string name = std::to_string(options.scale) + std::to_string(options.bias);
    CHECK(is_close(stack({y, slope, norm(x, Mode::eval)}), recipe_value("batch_norm/" + name)));

    save_state_dict(folder / "model", store);
    const TensorMap saved = load_safetensors(folder / "model");
    CHECK(saved.contains("norm.weight") == options.scale);
    CHECK(saved.contains("norm.bias") == options.bias);
    CHECK(saved.contains("norm.num_batches_tracked"));
    load_state_dict(folder / "model", store);
  }
}

TEST_CASE("a batch norm without its scale or bias freezes, also through a checkpoint") {
  const TemporaryFolder folder;
  for (const BatchNormLayerOptions& options : partial_norms) {
    ParameterStore store = new_store(0, DType::f64);
    const BatchNorm norm(store.root() / "norm", 3, options);
    const auto learns = [&] {
      const TensorMap before = store.values();
      norm(rows_of_wave(), Mode::train);
      return !have_same_bits(store.values(), before);
    };
    CHECK(learns());
    store.freeze("norm");
    CHECK_FALSE(learns());
    save_checkpoint(folder / "run", store);
    store.unfreeze();
    CHECK(learns());
    load_checkpoint(folder / "run", store);
    CHECK_FALSE(learns());
  }
}

TEST_CASE("compile folds a batch norm without its scale or bias") {
  for (const BatchNormLayerOptions& options : partial_norms) {
    const ParameterStore store;
    const Sequential net{Conv(store.root() / "conv", 16, 16, {.window = 3}),
                         BatchNorm(store.root() / "norm", 16, options)};
    const Tensor x = random_tensor({8, 32, 32, 16}, 1);
    net(x, Mode::train);
    const Tensor eager = net(x, Mode::eval);
    const Profiler profiler;
    const Function predict = compile([&](const Tensor& batch) { return net(batch, Mode::eval); });
    const Tensor compiled = predict(x);
    for (const OpProfile& op : profiler.ops()) CHECK_FALSE(op.op.starts_with("batch_norm"));
    CHECK(is_close(compiled, eager, {.rtol = 1e-4, .atol = 1e-5}));
  }
}

}  // namespace
}  // namespace spool::testing
