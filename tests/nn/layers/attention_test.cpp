#include <spool/spool.h>

#include <algorithm>
#include <cmath>

#include "tests/support/check.h"
#include "tests/support/paths.h"

namespace spool::testing::attention_layer {
namespace {

Tensor sequences(const Shape& shape) { return to(random_tensor(shape, 1), device_under_test()); }

TEST_CASE("MultiHeadAttention loads PyTorch's state dict, and has its values and gradients") {
  ParameterStore store({.dtype = DType::f64, .device = device_under_test()});
  const MultiHeadAttention self(store.root() / "self", 8, 2, {.dropout = 0.5});
  const MultiHeadAttention shared(store.root() / "shared", 8, 4, {.bias = false});
  const MultiHeadAttention cross(store.root() / "cross", 8, 2, {.key_width = 3, .value_width = 6});
  load_state_dict(source_path("tests/nn/layers/attention.safetensors"), store);
  const TensorMap recorded =
      load_safetensors(source_path("tests/nn/layers/attention_values.safetensors"));
  const auto at = [&](const std::string& name) {
    return to(recorded.at(name), device_under_test());
  };
  const auto loss = [&](Tensor x, Tensor memory, Tensor keys, Tensor values, Tensor bias) {
    const Tensor y = stack({self(x, Mode::eval, {.causal = true, .key_is_padding = at("padding")}),
                            shared(x, memory, memory, {.may_attend = at("may_attend")}),
                            cross(x, keys, values, {.score_bias = bias})});
    CHECK(is_close(y, stack({at("self"), at("shared"), at("cross")})));
    return sum(sin(y));
  };
  const std::vector<std::string> names = {"x", "memory", "keys", "values", "score_bias"};
  std::vector<Tensor> inputs(names.size());
  std::ranges::transform(names, inputs.begin(), at);
  const std::vector<Tensor> slopes = grad(loss)(inputs);
  for (std::size_t i = 0; i < names.size(); ++i) CHECK(is_close(slopes[i], at("grad." + names[i])));

  Tape tape(store.trainable());
  int count = 0;
  for (const auto& entry : tape.gradient(Function(loss)(inputs)[0])) {
    CHECK(is_close(entry.gradient, at("grad." + entry.parameter.name())));
    ++count;
  }
  CHECK(count == 12);
}

TEST_CASE("MultiHeadAttention starts as PyTorch's does, or as it is told") {
  const ParameterStore store;
  const MultiHeadAttention usual(store.root() / "usual", 64, 4);
  const MultiHeadAttention told(store.root() / "told", 4, 2, {.init = Init::constant(3)});
  const auto largest = [&](const char* name) { return max(abs(store.at(name).value())).item(); };
  CHECK(largest("usual.in_proj_weight") == doctest::Approx(std::sqrt(6.0 / 256)).epsilon(1e-3));
  CHECK(largest("usual.out_proj.weight") == doctest::Approx(0.125).epsilon(1e-3));
  CHECK(largest("usual.in_proj_bias") + largest("usual.out_proj.bias") == 0);
  CHECK(largest("told.in_proj_weight") + largest("told.out_proj.weight") == 6);
}

TEST_CASE("MultiHeadAttention takes one sequence, and is a step of a Sequential") {
  const ParameterStore store({.device = device_under_test()});
  const MultiHeadAttention attention(store.root() / "attention", 40, 4);
  const Tensor x = sequences({7, 40});
  const Tensor copy = x + 0;
  CHECK(is_close(attention(x, {.causal = true}),
                 squeeze(attention(unsqueeze(x, 0), {.causal = true}), 0)));
  CHECK(is_close(Sequential{attention}(x), attention(x, copy, copy)));
  CHECK(attention(sequences({0, 7, 40})).shape() == Shape(0, 7, 40));
  CHECK(attention(sequences({2, 0, 40})).shape() == Shape(2, 0, 40));
}

TEST_CASE("NaN in padding reaches no parameter of MultiHeadAttention") {
  const ParameterStore store({.device = device_under_test()});
  const MultiHeadAttention attention(store.root(), 4, 2);
  const Tensor padding =
      to(tensor<bool>({false, false, true, true, true, true}, {2, 3}), device_under_test());
  const auto gradients_with = [&](double filler) {
    Tape tape(store.trainable());
    const Tensor x = where(unsqueeze(padding, 2), filler, sequences({2, 3, 4}));
    const Tensor y = attention(x, {.key_is_padding = padding});
    return tape.gradient(sum(square(where(unsqueeze(padding, 2), 0, y))));
  };
  const Gradients spoilt = gradients_with(NAN);
  for (const auto& entry : gradients_with(0))
    CHECK(is_close(spoilt[entry.parameter], entry.gradient));
}

TEST_CASE("MultiHeadAttention drops weights in training, and resumes to the bit") {
  const TemporaryFolder folder;
  const Tensor x = sequences({2, 9, 8});
  ParameterStore store({.device = device_under_test()});
  const MultiHeadAttention attention(store.root() / "attention", 8, 2, {.dropout = 0.5});
  const Tensor first = attention(x, Mode::train);
  save_checkpoint(folder / "run", store);
  CHECK(has_same_bits(attention(x, Mode::eval), attention(x, Mode::eval)));
  const Tensor second = attention(x, Mode::train);
  CHECK_FALSE(is_close(second, first));

  ParameterStore later({.device = device_under_test(), .seed = 1});
  const MultiHeadAttention resumed(later.root() / "attention", 8, 2, {.dropout = 0.5});
  load_checkpoint(folder / "run", later);
  CHECK(has_same_bits(resumed(x, Mode::train), second));
}

TEST_CASE("MultiHeadAttention blames its errors on its path") {
  const Scope root = ParameterStore().root();
  CHECK_REFUSED(MultiHeadAttention(root / "a", 10, 4), "a: ", "10", "4 equal heads");
  const MultiHeadAttention dropping(root / "b", 4, 2, {.dropout = 0.1});
  const MultiHeadAttention cross(root / "c", 4, 2, {.key_width = 3});
  const Tensor x = ones({2, 5, 4});
  CHECK_REFUSED(dropping(x), "b: ", "Mode::train");
  CHECK_REFUSED(cross(x), "c: ", "keys", "[2,5,4]", "3]");
  CHECK_REFUSED(cross(x, ones({2, 6, 3}), x), "c: ", "keys [2,6,3]", "values [2,5,4]");
}

}  // namespace
}  // namespace spool::testing::attention_layer
