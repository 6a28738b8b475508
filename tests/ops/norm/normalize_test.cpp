#include <spool/arrange.h>
#include <spool/reduce.h>
#include <spool/tape.h>

#include "ops/norm/batch_statistics.h"
#include "tests/ops/decomposition.h"

namespace spool::testing {
namespace {

Tensor plainly_standardized(const Tensor& x, const Ints& axes) {
  const Tensor centered = x - mean(x, axes, {.keepdims = true});
  return centered / sqrt(mean(square(centered), axes, {.keepdims = true}) + 1e-5);
}

std::vector<Tensor> norm_inputs(const Shape& x, const Shape& each, DType dtype = DType::f64) {
  return {placed_random(x, 1, dtype), placed_random(each, 2, dtype), placed_random(each, 3, dtype)};
}

Tensor fused_batch_norm_relu(const Tensor& x, const Tensor& scale, const Tensor& bias) {
  return batch_norm(x, scale, bias, {.activation = Activation::relu});
}

Tensor plain_batch_norm_relu(const Tensor& x, const Tensor& scale, const Tensor& bias) {
  return relu(plainly_standardized(x, {0, 1, 2}) * scale + bias);
}

TEST_CASE("batch_norm equals its decomposition") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    check_decomposition(fused_batch_norm_relu, plain_batch_norm_relu,
                        norm_inputs({3, 5, 7, 19}, {19}, dtype));
    check_decomposition(
        [](Tensor x, Tensor scale, Tensor bias) {
          return batch_norm(x, scale, bias, {.channel_axis = 1, .activation = Activation::tanh});
        },
        [](Tensor x, Tensor scale, Tensor bias) {
          return tanh(plainly_standardized(x, {0, 2}) * unsqueeze(scale, 1) + unsqueeze(bias, 1));
        },
        norm_inputs({4, 3, 23}, {3}, dtype));
  }
}

TEST_CASE("batch_norm equals its decomposition to the third order") {
  const auto squared_gradient = [](const Function& f) -> Function {
    return [f](const std::vector<Tensor>& inputs) {
      const auto total = [&](const std::vector<Tensor>& at) { return sum(sin(f(at).front())); };
      const std::vector<Tensor> gradients = grad(total)(inputs);
      return sum(square(gradients[0])) + sum(square(gradients[1])) + sum(square(gradients[2]));
    };
  };
  Function fused = fused_batch_norm_relu;
  Function plain = plain_batch_norm_relu;
  for (int order = 2; order <= 3; ++order) {
    fused = squared_gradient(fused);
    plain = squared_gradient(plain);
    check_decomposition(fused, plain, norm_inputs({2, 2, 3, 2}, {2}));
  }
}

TEST_CASE("batch_norm_inference equals its decomposition, for the statistics too") {
  std::vector<Tensor> inputs = norm_inputs({6, 4}, {4});
  inputs.push_back(placed_random({4}, 4));
  inputs.push_back(placed_random({4}, 5) + 2);
  check_decomposition(
      [](Tensor x, Tensor scale, Tensor bias, Tensor center, Tensor spread) {
        return batch_norm_inference(x, scale, bias, center, spread,
                                    {.eps = 0.1, .activation = Activation::relu});
      },
      [](Tensor x, Tensor scale, Tensor bias, Tensor center, Tensor spread) {
        return relu((x - center) / sqrt(spread + 0.1) * scale + bias);
      },
      inputs);
}

TEST_CASE("batch_norm is accurate far from zero") {
  Tape tape;
  const Tensor x = tape.watch(placed_floats({9999, 10000, 10001, 10000}, {4, 1}));
  const auto batch = detail::batch_norm_with_statistics(x, placed(ones(1)), placed(zeros(1)), {});
  CHECK(has_values(batch.y, {-1.4142, 0, 1.4142, 0}, {0, 1e-3}));
  CHECK(has_values(batch.mean, {10000}));
  CHECK(has_values(batch.variance, {0.5}));
  CHECK(!is_tracked(batch.mean));
}

TEST_CASE("the batch mean of 18 million ones is 1" * doctest::test_suite("full size")) {
  const auto moments =
      detail::channel_moments(ones({1, 3000, 6000, 2}, {.device = device_under_test()}), -1);
  CHECK(has_values(moments[0], {1, 1}));
  CHECK(has_values(moments[1], {0, 0}));
}

TEST_CASE("batch_norm overwrites an input that nobody else holds") {
  const Tensor scale = ones({3});
  Tensor x = random_tensor({20, 3}, 1);
  const Tensor expected = batch_norm(x, scale, scale);
  const float* memory = x.values<float>().data();
  const Tensor y = batch_norm(std::move(x), scale, scale);
  CHECK(y.values<float>().data() == memory);
  CHECK(has_same_bits(y, expected));
}

TEST_CASE("layer_norm and group_norm equal their decompositions") {
  check_decomposition(
      [](Tensor x, Tensor scale, Tensor bias) { return layer_norm(x, scale, bias); },
      [](Tensor x, Tensor scale, Tensor bias) {
        return plainly_standardized(x, {2, 3}) * scale + bias;
      },
      norm_inputs({2, 3, 4, 5}, {4, 5}));

  const auto plain_groups = [](Tensor x, Tensor scale, Tensor bias) {
    const Tensor grouped = plainly_standardized(reshape(x, {2, 5, 3, 2}), {1, 3});
    return reshape(grouped, {2, 5, 6}) * scale + bias;
  };
  check_decomposition(
      [](Tensor x, Tensor scale, Tensor bias) { return group_norm(x, 3, scale, bias); },
      plain_groups, norm_inputs({2, 5, 6}, {6}));
  check_decomposition(
      [](Tensor x, Tensor scale, Tensor bias) {
        const Tensor channels_first = transpose(x, {0, 2, 1});
        return transpose(group_norm(channels_first, 3, scale, bias, {.channel_axis = 1}),
                         {0, 2, 1});
      },
      plain_groups, norm_inputs({2, 5, 6}, {6}));
}

TEST_CASE("an empty batch gives a norm's scale and bias gradients of 0") {
  const std::vector<Function> norms = {
      fused_batch_norm_relu,
      [](Tensor x, Tensor scale, Tensor bias) { return layer_norm(x, scale, bias); },
      [](Tensor x, Tensor scale, Tensor bias) { return group_norm(x, 2, scale, bias); }};
  const std::vector<Tensor> inputs = norm_inputs({0, 3, 4}, {4});
  for (const Function& norm : norms) {
    const std::vector<Tensor> gradients = grad(norm, inputs[0])(inputs);
    CHECK(has_values(gradients[1], {0, 0, 0, 0}));
    CHECK(has_values(gradients[2], {0, 0, 0, 0}));
  }
}

TEST_CASE("norms refuse parameters that do not fit") {
  const Tensor x = ones({2, 3, 5, 4});
  const Tensor three = ones({3});
  const Tensor four = ones({4});
  CHECK_REFUSED(batch_norm(x, three, three), "batch_norm", "4 channels", "scale", "NCHW");
  CHECK_REFUSED(batch_norm(x, four, four, {.channel_axis = 4}), "axis 4");
  CHECK_REFUSED(batch_norm(x, four, four, {.eps = -1}), "eps", "-1");
  CHECK_REFUSED(batch_norm(x, four, cast(four, DType::f64)), "dtype");
  CHECK_REFUSED(batch_norm_inference(x, four, four, four, three), "variance", "[3]");
  CHECK_REFUSED(layer_norm(x, three, three), "layer_norm", "shape", "[3]", "[2,3,5,4]");
  CHECK_REFUSED(layer_norm(four, x, x), "layer_norm", "shape");
  CHECK_REFUSED(group_norm(x, 3, four, four), "group_norm", "4 channels", "3 groups");
  CHECK_REFUSED(group_norm(x, 0, four, four), "0 groups");
  CHECK_REFUSED(group_norm(four, 2, four, four), "batch axis");
}

}  // namespace
}  // namespace spool::testing
