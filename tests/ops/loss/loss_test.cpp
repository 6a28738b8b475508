#include <spool/arrange.h>
#include <spool/loss.h>
#include <spool/reduce.h>

#include <cmath>

#include "tests/ops/decomposition.h"

namespace spool::testing {
namespace {

Tensor plain_log_softmax(const Tensor& x, int axis) {
  return x - log(sum(exp(x), axis, {.keepdims = true}));
}

TEST_CASE("softmax and log_softmax equal their formulas along any axis") {
  for (const int axis : {0, 1, -1}) {
    for (const DType dtype : {DType::f32, DType::f64}) {
      const Tensor logits = placed_random({3, 70, 5}, 1, dtype);
      check_decomposition([&](Tensor x) { return log_softmax(x, axis); },
                          [&](Tensor x) { return plain_log_softmax(x, axis); }, {logits});
      check_decomposition([&](Tensor x) { return softmax(x, axis); },
                          [&](Tensor x) { return exp(plain_log_softmax(x, axis)); }, {logits});
    }
  }
}

TEST_CASE("a masked logit has probability 0 and adds nothing to the loss") {
  const Tensor logits = placed_floats({-INFINITY, 1000, 1000}, {1, 3});
  CHECK(has_values(softmax(logits), {0, 0.5, 0.5}));
  CHECK(has_values(log_softmax(logits), {-INFINITY, -0.693147, -0.693147}));
  for (const Tensor& target : {placed(tensor<int32_t>({2})), placed_floats({0, 0, 1}, {1, 3})}) {
    const auto loss = [&](Tensor x) { return cross_entropy(x, target); };
    CHECK(has_values(loss(logits), {0.693147}));
    CHECK(has_values(grad(loss)(logits), {0, 0.5, -0.5}));
    const Tensor last = placed_floats({0, 0, 1}, {1, 3});
    CHECK(has_values(grad(grad(loss), last)(logits), {0, -0.25, 0.25}));
  }
}

TEST_CASE("a NaN logit spoils its own row only") {
  const Tensor logits = placed_floats({NAN, 1, 1, NAN, 1, 1}, {3, 2});
  CHECK(has_values(softmax(logits), {NAN, NAN, NAN, NAN, 0.5, 0.5}));
}

TEST_CASE("cross_entropy equals its decomposition, for labels and for probabilities") {
  const Tensor labels = placed(tensor<uint8_t>({0, 16, 3, 3, 9, 1}, {2, 3}));
  const Tensor hot = one_hot(labels, 17, DType::f64);
  for (const double smoothing : {0.0, 0.1, 1.0}) {
    const auto plain = [&](Tensor x) {
      return -sum(((1 - smoothing) * hot + smoothing / 17) * plain_log_softmax(x, -1), -1);
    };
    const CrossEntropyOptions options = {.reduction = Reduction::none,
                                         .label_smoothing = smoothing};
    for (const Tensor& target : {labels, hot}) {
      check_decomposition([&](Tensor x) { return cross_entropy(x, target, options); }, plain,
                          {placed_random({2, 3, 17}, 1)});
    }
  }
}

TEST_CASE("an ignored sample leaks no NaN, and a batch of nothing else has a loss of 0") {
  const Tensor clean = placed_floats({1, 2, 3, 4}, {2, 2});
  for (const int axis : {0, 1}) {
    const Tensor spoilt =
        placed_floats({1, axis == 1 ? 2 : NAN, axis == 0 ? 3 : NAN, INFINITY}, {2, 2});
    for (const Tensor& weights : {Tensor(), placed_floats({2, 3}, {2})}) {
      for (const double smoothing : {0.0, 0.1}) {
        const auto derivatives = [&](const Tensor& logits, uint8_t first_label) {
          const auto loss = [&](Tensor x) {
            return cross_entropy(x, placed(tensor<uint8_t>({first_label, 255})),
                                 {.label_smoothing = smoothing,
                                  .class_weights = weights,
                                  .ignore_index = 255,
                                  .class_axis = axis});
          };
          return concat({flatten(loss(logits)), flatten(grad(loss)(logits)),
                         flatten(grad(grad(loss), clean)(logits))});
        };
        CHECK(all(is_finite(derivatives(spoilt, 1))).item<bool>());
        CHECK(is_close(derivatives(spoilt, 1), derivatives(clean, 1)));
        CHECK(is_close(derivatives(spoilt, 255), zeros({9})));
      }
    }
  }
}

TEST_CASE("a class of weight 0 adds nothing, even with a logit of -inf") {
  const Tensor logits = placed_floats({-INFINITY, 0, 0, -INFINITY, 0, 0}, {2, 3});
  for (const double smoothing : {0.0, 0.3}) {
    const Tensor losses = cross_entropy(logits, placed(tensor<int64_t>({0, 1})),
                                        {.reduction = Reduction::none,
                                         .label_smoothing = smoothing,
                                         .class_weights = placed_floats({0, 1, 1}, {3})});
    const double spread = smoothing * 2 / 3;
    CHECK(has_values(losses, {spread * std::log(2), (1 - smoothing + spread) * std::log(2)}));
  }
}

TEST_CASE("a weight that is negative or NaN is refused") {
  const Tensor logits = placed_floats({0, 0}, {1, 2});
  const Tensor label = placed(tensor<int64_t>({0}));
  for (const float bad : {-1.0F, NAN}) {
    const Tensor weights = placed_floats({1, bad}, {2});
    CHECK_REFUSED(cross_entropy(logits, label, {.class_weights = weights}).item(), "class_weights",
                  "negative or NaN");
    CHECK_REFUSED(binary_cross_entropy_with_logits(logits, logits, {.pos_weight = weights}).item(),
                  "pos_weight", "negative or NaN");
  }
}

TEST_CASE("an empty batch has a mean loss of 0 where samples may count for nothing") {
  const Tensor logits = placed(zeros({0, 2}));
  const Tensor labels = placed(zeros({0}, {.dtype = DType::i64}));
  CHECK(cross_entropy(logits, labels, {.ignore_index = 9}).item() == 0);
  CHECK(cross_entropy(logits, labels, {.class_weights = placed(ones({2}))}).item() == 0);
}

TEST_CASE("pos_weight keeps huge logits stable") {
  const Tensor logits = placed_floats({-1000, 0, 1000, INFINITY, -INFINITY}, {5});
  const Tensor target = placed_floats({1, 1, 0.25, 1, 0}, {5});
  const auto loss = [&](Tensor x) {
    return binary_cross_entropy_with_logits(
        x, target, {.reduction = Reduction::none, .pos_weight = placed(scalar(3.0F))});
  };
  CHECK(has_values(loss(logits), {3000, 3 * std::log(2), 750, 0, 0}));
  CHECK(has_values(grad(loss, ones_like(logits))(logits), {-3, -1.5, 0.75, 0, 0}));
}

TEST_CASE("regression losses, with each reduction") {
  const Tensor prediction = placed_floats({1, 2, 6}, {3});
  const Tensor target = placed_floats({1.5, 2, 2}, {3});
  CHECK(has_values(mse_loss(prediction, target, {.reduction = Reduction::none}), {0.25, 0, 16}));
  CHECK(is_close(mse_loss(prediction, target, {.reduction = Reduction::sum}), scalar(16.25F)));
  CHECK(is_close(l1_loss(prediction, target), scalar(1.5F)));
  const auto huber = [&](Tensor x) {
    return huber_loss(x, target, {.reduction = Reduction::none, .delta = 2});
  };
  CHECK(has_values(huber(prediction), {0.125, 0, 6}));
  CHECK(has_values(grad(huber, ones_like(target))(prediction), {-0.5, 0, 2}));
}

TEST_CASE("binary cross-entropy is stable for huge logits and smooth at 0") {
  const Tensor logits = placed_floats({-1000, 0, 1000, INFINITY}, {4});
  const Tensor target = placed_floats({1, 1, 0.25, 1}, {4});
  const auto loss = [&](Tensor x) {
    return binary_cross_entropy_with_logits(x, target, {.reduction = Reduction::none});
  };
  const Function slope = grad(loss, ones_like(logits));
  CHECK(has_values(loss(logits), {1000, 0.693147, 750, 0}));
  CHECK(has_values(slope(logits), {-1, -0.5, 0.75, 0}));
  CHECK(has_values(grad(slope, ones_like(logits))(logits), {0, 0.25, 0, 0}));
}

TEST_CASE("losses take empty tensors") {
  const Tensor logits = placed(zeros({0, 3}));
  const Tensor labels = placed(zeros({0}, {.dtype = DType::i64}));
  const auto total = [&](Tensor x) {
    return cross_entropy(x, labels, {.reduction = Reduction::sum});
  };
  CHECK(has_values(total(logits), {0}));
  CHECK(grad(total)(logits).shape() == Shape(0, 3));
  CHECK(has_values(cross_entropy(logits, labels), {NAN}));
  CHECK(softmax(placed(zeros({2, 0}))).shape() == Shape(2, 0));
}

TEST_CASE("losses refuse targets that do not fit") {
  const Tensor logits = zeros({2, 3});
  const auto loss_for = [&](int64_t label) {
    return cross_entropy(placed(logits), placed(tensor<int64_t>({0, label}))).item();
  };
  CHECK_REFUSED(loss_for(3), "cross_entropy", "label", "3");
  CHECK_REFUSED(loss_for(-1), "cross_entropy", "label", "-1");
  CHECK_REFUSED(cross_entropy(logits, tensor<int64_t>({0, 1}, {2, 1})), "shape", "[2,1]");
  CHECK_REFUSED(cross_entropy(logits, tensor<float>({0, 1})), "probabilities", "cast");
  CHECK_REFUSED(cross_entropy(zeros({1, 0}), tensor<int64_t>({0})), "no class");
  CHECK_REFUSED(cross_entropy(zeros({}), scalar<int64_t>(0)), "rank");
  CHECK_REFUSED(cross_entropy(logits, logits, {.label_smoothing = 2}), "label_smoothing", "2");
  const Tensor labels = tensor<int64_t>({0, -1});
  CHECK_REFUSED(cross_entropy(logits, labels, {.ignore_index = -100}), "label -1");
  CHECK_REFUSED(cross_entropy(logits, logits, {.ignore_index = 0}), "ignore_index",
                "probabilities");
  CHECK_REFUSED(cross_entropy(logits, labels, {.class_weights = ones({2})}), "class_weights",
                "f32[2]", "f32[3]");
  CHECK_REFUSED(cross_entropy(logits, labels, {.class_axis = 0}), "class_axis is 0", "[3]");
  CHECK_REFUSED(binary_cross_entropy_with_logits(logits, logits, {.pos_weight = ones({2, 1, 1})}),
                "pos_weight", "[2,1,1]");
  CHECK_REFUSED(mse_loss(logits, logits, {.pos_weight = logits}), "mse_loss", "pos_weight");
  CHECK_REFUSED(softmax(logits, 2), "softmax", "axis 2");
  CHECK_REFUSED(log_softmax(tensor<int32_t>({1})), "log_softmax", "dtype");
  CHECK_REFUSED(mse_loss(zeros({4, 1}), zeros({4})), "mse_loss", "shape", "[4,1]", "[4]");
  CHECK_REFUSED(l1_loss(logits, cast(logits, DType::f64)), "l1_loss", "dtype");
  CHECK_REFUSED(huber_loss(logits, logits, {.delta = 0}), "delta");
}

}  // namespace
}  // namespace spool::testing
