#include <cmath>

#include "tests/nn/fixtures.h"

using namespace spool;
using namespace spool::testing;

TEST_CASE("a net of every layer matches PyTorch in training and evaluation") {
  const ParameterStore store = new_store();
  const Scope scope = store.root();
  const Sequential net{
      Embedding(scope / "embed", 5, 4),
      Conv(scope / "conv", 4, 6, {.window = {3, 2}, .strides = {2, 1}, .padding = 1, .groups = 2}),
      BatchNorm(scope / "batch", 6, {.activation = Activation::relu, .momentum = 0.3}),
      ConvTranspose(scope / "up", 6, 4,
                    {.window = 3, .strides = 2, .padding = 1, .output_padding = 1}),
      GroupNorm(scope / "group", 2, 4),
      LayerNorm(scope / "layer", 4),
      Linear(scope / "head", 4, 2)};
  for (const Parameter& parameter : store.trainable()) {
    parameter.assign(on_device(pytorch_values().at("layers/weights/" + parameter.name())));
  }
  const Tensor tokens = on_device(pytorch_values().at("layers/tokens"));
  for (int batch = 0; batch < 3; ++batch) {
    CAPTURE(batch);
    const Tensor x = reshape(slice(tokens, batch, batch + 1), {2, 3, 2});
    CHECK(is_close(net(x, batch < 2 ? Mode::train : Mode::eval),
                   pytorch_values().at("layers/output/" + std::to_string(batch)),
                   {.rtol = 1e-5, .atol = 1e-5}));
  }
}

TEST_CASE("first values have PyTorch's ranges") {
  const ParameterStore store = new_store();
  const Scope scope = store.root();
  const auto check_bound = [](const Parameter& weight, double fan_in) {
    const double reach = max(abs(weight.value())).item() * std::sqrt(fan_in);
    CHECK(reach <= 1);
    CHECK(reach > 0.95);
  };
  check_bound(Linear(scope / 0, 16, 32).weight(), 16);
  check_bound(Conv(scope / 1, 8, 16, {.window = 3, .groups = 2}).weight(), 36);
  check_bound(ConvTranspose(scope / 2, 4, 16, {.window = 2}).weight(), 64);
  CHECK(std::abs(variance(Embedding(scope / 3, 100, 20).weight().value()).item() - 1) < 0.1);
  const LayerNorm norm(scope / 4, 2);
  CHECK(has_values(norm.weight().value(), {1, 1}));
  CHECK(has_values(store.at("4.bias").value(), {0, 0}));
  CHECK(!Linear(scope / 5, 1, 1, {.bias = false}).bias());
}

TEST_CASE("a conv layer's layout fixes its rank") {
  const Scope scope = new_store().root();
  const Conv line(scope / "line", 2, 5, {.window = 3, .layout = "NCW"});
  CHECK(line.weight().value().shape() == Shape{3, 2, 5});
  CHECK(line(on_device(ones({1, 2, 7}))).shape() == Shape{1, 5, 5});
  CHECK_REFUSED(Conv(scope / "bad", 2, 5, {.window = {3, 3, 3}}), "bad:", "window", "2 spatial");
}

TEST_CASE("batch norm keeps running statistics in training only") {
  const BatchNorm norm(new_store().root(), 1);
  const Tensor x = on_device(tensor<float>({1, 3, 5}, {3, 1}));
  norm(x, Mode::train);
  norm(x * 100, Mode::eval);
  norm(slice(x, 0, 0), Mode::train);
  CHECK_REFUSED(norm(slice(x, 0, 1), Mode::train), "one value for each channel", "drop_last");
  CHECK(has_values(norm.running_mean().value(), {0.3}));
  CHECK(has_values(norm.running_var().value(), {1.3}));
}

TEST_CASE("dropout draws anew in training, repeats with the seed, and rests in evaluation") {
  const Tensor x = on_device(ones(2000));
  const Dropout layer(new_store(1).root() / "drop", 0.75);
  CHECK(has_same_bits(layer(x, Mode::eval), x));
  const Tensor first = layer(x, Mode::train);
  CHECK(max(first).item() == 4);
  CHECK(std::abs(mean(first).item() - 1) < 0.15);
  CHECK(!has_same_bits(layer(x, Mode::train), first));
  CHECK(has_same_bits(Dropout(new_store(1).root() / "drop", 0.75)(x, Mode::train), first));
}

TEST_CASE("a copied layer shares its weights, and their gradients add up") {
  const ParameterStore store = new_store();
  const Linear layer(store.root(), 1, 1, {.bias = false});
  layer.weight().assign(on_device(full({1, 1}, 3)));
  Sequential net{layer, relu, [](const Tensor& x) { return x * 2; }};
  net.push_back(layer);
  Tape tape(store.trainable());
  const Tensor y = net(on_device(ones({1, 1})), Mode::train);
  CHECK(has_values(y, {18}));
  CHECK(has_values(tape.gradient(y)[layer.weight()], {12}));
}

TEST_CASE("Sequential needs a Mode only if a step does") {
  const Tensor x = on_device(tensor<float>({-1, 1}));
  const Sequential plain{relu, Sequential{tanh, square}};
  CHECK(has_same_bits(plain(x), square(tanh(relu(x)))));
  const Sequential noisy{plain, Sequential{relu, Dropout(new_store().root(), 1)}};
  CHECK(has_same_bits(noisy(x, Mode::eval), plain(x)));
  CHECK(has_values(noisy(x, Mode::train), {0, 0}));
  CHECK_REFUSED(noisy(x), "step 1", "Mode::train");
}

TEST_CASE("a layer's errors begin with its path") {
  const Scope stem = new_store().root() / "stem";
  const Conv conv(stem / "conv", 3, 8, {.window = 3});
  CHECK_REFUSED(conv(on_device(zeros({8, 3, 32, 32}))), "stem.conv: ", "[8,3,32,32]", "NCHW");
  CHECK_REFUSED(Linear(stem / "a", 4, 2)(on_device(zeros({1, 5}))), "stem.a: ", "5", "4");
  CHECK_REFUSED(BatchNorm(stem / "b", 4)(on_device(zeros({2, 5})), Mode::train), "stem.b: ");
  CHECK_REFUSED(Linear(stem / "c", 0, 2), "stem.c: ", "inputs is 0");
  CHECK_REFUSED(GroupNorm(stem / "d", 3, 4), "stem.d: ", "4 channels", "3 equal groups");
  CHECK_REFUSED(Dropout(stem / "e", 50), "stem.e: ", "rate", "50");
  CHECK_REFUSED(Conv(stem / "f", 1, 1, {}), "stem.f: ", "window");
}

TEST_CASE("a frozen BatchNorm uses and keeps its running statistics") {
  ParameterStore store = new_store();
  const BatchNorm norm(store.root() / "body" / "norm", 3);
  const Tensor x = on_device(random_tensor({4, 3}, 1));
  const Tensor trained = norm(x, Mode::train);
  const TensorMap before = store.values();
  const auto in_mode = [&](Mode mode) { return [&, mode](Tensor t) { return norm(t, mode); }; };

  store.freeze("body");
  CHECK(has_same_bits(norm(x, Mode::train), norm(x, Mode::eval)));
  CHECK(
      has_same_bits(grad(recompute(in_mode(Mode::train)), x)(x), grad(in_mode(Mode::eval), x)(x)));
  CHECK(have_same_bits(store.values(), before));

  const auto [y, pullback] = vjp(recompute(in_mode(Mode::train)), x);
  const Tensor dx = pullback(x);
  store.unfreeze("body.norm.bias");
  CHECK(has_same_bits(pullback(x), dx));
  CHECK(has_same_bits(norm(x, Mode::train), trained));
  CHECK(!have_same_bits(store.values(), before));
}

TEST_CASE("the running statistics ignore a batch that is not finite") {
  const Tensor x = on_device(random_tensor({4, 3}, 1));
  const auto statistics_after = [&](const std::vector<Tensor>& batches) {
    const ParameterStore store = new_store();
    const BatchNorm norm(store.root(), 3);
    for (const Tensor& batch : batches) norm(batch, Mode::train);
    return store.values();
  };
  for (const float bad : {NAN, INFINITY, 3e38F}) {
    const Tensor spoilt = slice_update(x, on_device(full({1, 1}, bad)), {2, 1});
    CHECK(have_same_bits(statistics_after({x, spoilt, x * 2}), statistics_after({x, x * 2})));
  }
}
