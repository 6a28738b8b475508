// Each fusion fires, and gives what eager code gives, on extreme values too.
#include <limits>

#include "tests/graph/forced.h"

namespace spool::testing {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// `fused` must be part of the name of an op that runs.
void check_fusion(const Function& f, const Tensors& inputs, const std::string& fused) {
  const Tensors expected = f(inputs);
  const Forced forced;
  const Profiler profiler;
  check_all_close(compile(f)(inputs), expected);
  INFO(to_string(profiler));
  CHECK((!device_under_test().is_cpu() || has_run(profiler, fused)));
}

Function with_gradients(const Function& f) {
  return [f](const Tensors& inputs) {
    auto [y, gradients] =
        value_and_grad([&](const Tensors& all) { return mean(square(f(all)[0])); })(inputs);
    gradients.push_back(y);
    return gradients;
  };
}

Tensor with_element(const Tensor& x, int64_t index, double value) {
  std::vector<double> values = x.to_vector<double>();
  values[index] = value;
  return to(cast(tensor(values, x.shape()), x.dtype()), x.device());
}

TEST_CASE("a chain of elementwise ops runs block by block with its gradient, in any shape") {
  const Function chain =
      with_gradients([](const Tensor& x) { return where(x > 0, tanh(x * 2 + 1), sigmoid(x) * x); });
  for (const Shape& shape : {Shape(1000), Shape(1, 999), Shape(2, 3, 77)}) {
    check_fusion(chain, {sample(shape, 1)}, "tanh_grad");
    check_fusion(chain, {sample(shape, 1, DType::f32)}, "+tanh+");
  }
}

TEST_CASE("sibling convolutions share their blocks with each other and their norms, both ways") {
  const Function siblings =
      with_gradients([](const Tensor& x, const Tensor& a, const Tensor& b, const Tensor& scale) {
        const Tensor y = batch_norm(x, scale, scale, {.activation = Activation::relu});
        return batch_norm(conv(y, a), scale, scale) * batch_norm(conv(y, b), scale, scale);
      });
  const Tensors inputs = {sample({9, 8, 8, 8}, 1), sample({1, 1, 8, 8}, 2), sample({1, 1, 8, 8}, 3),
                          sample(8, 4)};
  check_fusion(siblings, inputs, "batch_norm+2 conv+2 moments");
  check_fusion(siblings, inputs,
               "2 batch_norm_input_grad+2 conv_input_grad+2 conv_filter_grad+batch_norm_sums");
}

TEST_CASE("norms write straight into their concat") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Function joined = with_gradients([](const Tensor& a, const Tensor& b) {
      const auto norm = [](const Tensor& x) {
        const Tensor scale = sample(x.dim(-1), 3, x.dtype());
        return batch_norm(x, scale, scale, {.activation = Activation::relu});
      };
      return concat({norm(a), norm(b)}, -1);
    });
    const Tensors inputs = {sample({5, 70, 9}, 1, dtype), sample({5, 70, 32}, 2, dtype)};
    check_fusion(joined, inputs, "batch_norm+concat");
    with_portable_kernels([&] { check_fusion(joined, inputs, "batch_norm+concat"); });
  }
}

TEST_CASE("a norm in blocks is as exact as a whole one, far from zero and at any scale") {
  const Tensor x = sample({8, 64, 4}, 1, DType::f32);
  const Tensor scale = sample(4, 2, DType::f32);
  const Function f = [&](const Tensor& input, const Tensor& dy) {
    auto [y, pullback] =
        vjp([&](const Tensor& z) { return batch_norm(z * 1, scale, scale, {.eps = 0}); }, input);
    return Tensors{y, pullback(dy * 1)};
  };
  const Tensor dy = sample(x.shape(), 3, DType::f32);
  for (const Tensor& input :
       {x + 1e5, x * 1e30, x * 1e-30, x * 0, with_element(x, 700, infinity)}) {
    check_fusion(f, {input, dy}, "+moments");
  }
  for (const Tensor& extreme : {(dy + 1) * 1e37, with_element(dy, 9, std::nan(""))})
    check_fusion(f, {x, extreme}, "+batch_norm_sums");
}

TEST_CASE("a max pool's gradient is masked by its maxima, with the same result") {
  const Function f = with_gradients(
      [](const Tensor& x) { return max_pool(relu(x), {.window = 3, .strides = 2}); });
  const Tensor x = sample({4, 7, 7, 3}, 1) - 0.7;
  for (const Tensor& input :
       {x, with_element(x, 50, std::nan("")), with_element(x, 50, infinity)}) {
    check_fusion(f, {input}, "relu_grad+max_pool_grad");
  }
}

struct Residual {
  ParameterStore store{{.device = device_under_test(), .seed = 1}};
  Conv conv{store.root() / "conv", 16, 16, {.window = 3, .padding = Padding::same}};
  BatchNorm norm{store.root() / "norm", 16};
  Function f = [this](const Tensor& y) { return relu(norm(conv(y), Mode::eval) + y); };
  Tensor x = sample({2, 9, 9, 16}, 1, DType::f32);

  void change(const char* name, int64_t index, double value) const {
    store.at(name).assign(with_element(store.at(name).value(), index, value));
  }
};

TEST_CASE("a convolution takes in its norm, addition and relu, unless their inputs are needed") {
  const Residual net;
  net.norm(sample({4, 3, 16}, 2, DType::f32) * 3 + 1, Mode::train);
  check_fusion(net.f, {net.x}, "conv+batch_norm+add+relu");
  check_fusion(net.f, {with_element(net.x, 500, infinity)}, "conv+batch_norm+add+relu");
  check_fusion([&](const Tensor& x) { return relu(x + net.conv(x)); }, {net.x}, "conv+add+relu");
  const Function both = [&](const Tensor& x) {
    const Tensor y = net.norm(net.conv(x), Mode::eval);
    return Tensors{relu(y + x), y};
  };
  check_fusion(both, {net.x}, "conv+batch_norm");
  for (const double extreme : {infinity, 1e38}) {
    net.change("norm.weight", 3, extreme);
    check_fusion(net.f, {net.x}, "batch_norm+add+relu");
  }
}

TEST_CASE("a convolution takes in a clamp from 0, on each of its paths") {
  for (const Shape& filter :
       {Shape(1, 1, 32, 48), Shape(3, 3, 32, 32), Shape(3, 3, 1, 32), Shape(3, 3, 32, 2)}) {
    const Tensor weights =
        sample(filter, 2, DType::f32) * (2 / std::sqrt(filter.numel() / filter[3]));
    const auto clamped = [&](double low) -> Function {
      return [&, low](const Tensor& x) {
        return clamp(conv(x, weights, {.padding = 1, .groups = 32 / filter[2]}), low, 0.7);
      };
    };
    const Tensor x = sample({4, 20, 20, 32}, 1, DType::f32);
    check_fusion(clamped(0), {x}, "conv+relu");
    check_fusion(clamped(0), {with_element(x, 5000, std::nan(""))}, "conv+relu");
    with_portable_kernels([&] { check_fusion(clamped(0), {slice(x, 0, 1)}, "conv+relu"); });
    check_fusion(clamped(-0.5), {x}, "clamp");
  }
}

TEST_CASE("kept weights follow every change to the weights and the norm") {
  const Forced forced;
  const Residual net;
  const Function predict = compile(net.f);
  SGD optimizer({.learning_rate = 0.01});
  for (int round = 0; round < 12; ++round) {
    const std::array names = {"conv.weight", "conv.bias", "norm.running_var", "norm.weight",
                              "norm.running_mean"};
    if (round % 6 < 5) {
      net.change(names[round % 6], round, 0.5);
    } else {  // This one overwrites the weights where they lie.
      Tape tape(net.store.trainable());
      optimizer.step(tape.gradient(sum(net.f(net.x))));
    }
    const Tensor first = predict(net.x);
    check_all_close({first}, {net.f(net.x)});
    CHECK(has_same_bits(predict(net.x), first));
  }
  Tensor filter = sample({2, 1, 1, 16, 4}, 3, DType::f32);
  const Function plain = [&](const Tensor& x) {
    return conv(x, squeeze(slice(filter, 0, 1), 0)) * conv(x, squeeze(slice(filter, 1, 2), 0));
  };
  const Function compiled = compile(plain);
  for (int round = 0; round < 3; ++round, filter = std::move(filter) * 2)
    check_all_close({compiled(net.x)}, {plain(net.x)});
}

}  // namespace
}  // namespace spool::testing
