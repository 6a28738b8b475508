#include <spool/arrange.h>
#include <spool/linalg.h>
#include <spool/loss.h>
#include <spool/normalize.h>
#include <spool/random.h>
#include <spool/transforms.h>

#include "ops/norm/batch_statistics.h"
#include "tests/support/check.h"
#include "tests/support/op_samples.h"

namespace spool::testing {
namespace {

std::vector<Tensor> random_inputs_of(const std::vector<Shape>& shapes) {
  std::vector<Tensor> inputs;
  inputs.reserve(shapes.size());
  for (const Shape& shape : shapes) {
    inputs.push_back(random_tensor(shape, inputs.size() + 1, DType::f64));
  }
  return inputs;
}

/// Makes a 3 x 3 matrix of numbers within 1 of 0 positive definite.
Tensor made_definite(const Tensor& a) { return a + 4 * eye(3, {.dtype = a.dtype()}); }

OpSamples matrix_samples() {
  const auto linear_relu = [](Tensor x, Tensor weight, Tensor bias) {
    return linear(x, weight, {.bias = bias, .activation = Activation::relu});
  };
  const std::vector<Tensor> squares = random_inputs_of({{2, 3, 3}});
  return {
      {"matmul", matmul, random_inputs_of({{3, 3}, {3, 3}})},
      {"matmul of batches", matmul, random_inputs_of({{2, 1, 2, 3}, {2, 3, 4}})},
      {"matmul of a vector and a batch", matmul, random_inputs_of({{3}, {2, 3, 4}})},
      {"linear with relu", linear_relu, random_inputs_of({{2, 2, 3}, {3, 5}, {5}})},
      {"solve", [](Tensor a, Tensor b) { return solve(made_definite(a), b); },
       random_inputs_of({{3, 3}, {2, 3, 2}}), true},
      {"inverse", [](Tensor a) { return inverse(made_definite(a)); }, squares, true},
      {"cholesky", [](Tensor a) { return cholesky(made_definite(a)); }, squares, true},
      {"logdet", [](Tensor a) { return logdet(made_definite(a)); }, squares, true},
  };
}

OpSamples loss_samples() {
  const auto against_labels = [](Tensor logits) {
    return cross_entropy(logits, to(tensor<int64_t>({4, 0, 2}), logits.device()),
                         {.reduction = Reduction::none, .label_smoothing = 0.1});
  };
  const auto each_loss = [](Tensor x, Tensor t) {
    constexpr Reduction none = Reduction::none;
    return std::array{cross_entropy(x, t, {.reduction = none}), mse_loss(x, t, {.reduction = none}),
                      huber_loss(x, t, {.reduction = none, .delta = 0.5}),
                      binary_cross_entropy_with_logits(x, t, {.reduction = none})};
  };
  const auto weighted = [](double smoothing, int axis) {
    return [=](Tensor logits, Tensor weights) {
      const Tensor labels = arange(4, {.dtype = DType::i64, .device = logits.device()});
      return cross_entropy(logits, labels,
                           {.label_smoothing = smoothing,
                            .class_weights = weights + 2,
                            .ignore_index = 1,
                            .class_axis = axis});
    };
  };
  const auto with_pos_weight = [](Tensor x, Tensor t, Tensor weight) {
    return binary_cross_entropy_with_logits(
        x, t, {.reduction = Reduction::none, .pos_weight = weight + 2});
  };
  const auto drawn = [](Tensor x) { return take_along_axis(x, Generator(1).categorical(x, 2), 1); };
  const std::vector<Tensor> pair = random_inputs_of({{3, 5}, {3, 5}});
  return {
      {"softmax", [](Tensor x) { return softmax(x); }, random_inputs_of({{2, 17}})},
      {"log_softmax", [](Tensor x) { return log_softmax(x, 1); }, random_inputs_of({{2, 3, 2}})},
      {"softmax's gradient", pullback_of([](Tensor x) { return softmax(x); }), pair},
      {"log_softmax's gradient", pullback_of([](Tensor x) { return log_softmax(x, 0); }), pair},
      {"cross_entropy", against_labels, random_inputs_of({{3, 5}})},
      {"cross_entropy's gradient", pullback_of(against_labels), random_inputs_of({{3, 5}, {3}})},
      {"cross_entropy of probabilities", [](Tensor x, Tensor t) { return cross_entropy(x, t); },
       pair},
      {"huber_loss", [](Tensor x, Tensor t) { return huber_loss(x, t, {.delta = 0.5}); }, pair},
      {"binary_cross_entropy_with_logits",
       [](Tensor x, Tensor t) { return binary_cross_entropy_with_logits(x, t); }, pair},
      {"unreduced losses", each_loss, pair},
      {"weighted cross_entropy", weighted(0, -1), random_inputs_of({{4, 4}, {4}})},
      {"weighted, smoothed cross_entropy", weighted(0.1, 0), random_inputs_of({{4, 4}, {4}})},
      {"pos_weight", with_pos_weight, random_inputs_of({{3, 5}, {3, 5}, {5}})},
      {"categorical", drawn, {pair[0]}},
  };
}

OpSamples norm_samples() {
  const auto training = [](Tensor x, Tensor scale, Tensor bias) {
    return batch_norm(x, scale, bias, {.activation = Activation::relu});
  };
  const auto inference = [](Tensor x, Tensor scale, Tensor bias, Tensor mean, Tensor variance) {
    return batch_norm_inference(x, scale, bias, mean, variance + 2,
                                {.channel_axis = 1, .activation = Activation::relu});
  };
  const auto by_rows = [](Tensor x, Tensor s, Tensor b) { return layer_norm(x, s, b); };
  const std::vector<Tensor> with_four = random_inputs_of({{2, 3, 4}, {4}, {4}});
  return {
      {"moments", [](Tensor x) { return detail::channel_moments(x, 1); }, {with_four[0]}},
      {"batch_norm", training, with_four},
      {"batch_norm's gradient", pullback_of(training),
       random_inputs_of({{6, 2}, {2}, {2}, {6, 2}})},
      {"batch_norm_inference", inference, random_inputs_of({{2, 3, 2}, {3}, {3}, {3}, {3}})},
      {"layer_norm", by_rows, with_four},
      {"layer_norm's gradient", pullback_of(by_rows), random_inputs_of({{2, 5}, {5}, {5}, {2, 5}})},
      {"group_norm", [](Tensor x, Tensor s, Tensor b) { return group_norm(x, 2, s, b); },
       with_four},
      {"local_response_norm",
       [](Tensor x) { return local_response_norm(x, 2, {.alpha = 1}); },
       {with_four[0]}},
      {"dropout", [](Tensor x) { return dropout(x, 0.4, Generator(1)); }, {with_four[0]}},
  };
}

}  // namespace

OpSamples learning_op_samples() {
  OpSamples all;
  for (const OpSamples& family : {matrix_samples(), loss_samples(), norm_samples()}) {
    all.insert(all.end(), family.begin(), family.end());
  }
  return all;
}

}  // namespace spool::testing
