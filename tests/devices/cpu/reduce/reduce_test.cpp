// The tuned reductions, norms and softmax.
#include <spool/arrange.h>
#include <spool/loss.h>
#include <spool/normalize.h>
#include <spool/profiler.h>
#include <spool/reduce.h>
#include <spool/transforms.h>

#include <algorithm>
#include <limits>

#include "tests/devices/cpu/stream_check.h"

namespace spool::testing {
namespace {

Shape random_extents(Dice& dice) {
  const int64_t inner = dice.one_of({1, 1, 1, 2, 3, 8, 17, 49, 64, 1100});
  const int64_t length =
      dice.one_of({2, 3, 10, 16, 33, inner > 64 ? 70 : 600, inner > 3 ? 5 : 9000});
  return {dice.between(1, length * inner > 5000 ? 2 : 40), length, inner};
}

TEST_CASE("tuned reductions equal the portable ones along any axis") {
  Dice dice(6);
  for (int round = 0; round < 90; ++round) {
    const Shape shape = random_extents(dice);
    const DType dtype = dice.flip() ? DType::f32 : DType::f64;
    INFO("round ", round, ", ", to_string(shape));
    const auto reduce = [round](const Tensor& x) {
      if (round % 2 == 0) return round % 4 == 0 ? sum(x, 1) : mean(x, 1);
      return round % 4 == 1 ? max(x, 1) : min(x, 1);
    };
    check_against_portable(reduce, {tensor_of_ties(shape, round, dtype)}, "simd", exactly);
  }
}

TEST_CASE("a NaN wins a tuned max or min in 1 to 17 channels") {
  for (int64_t channels = 1; channels <= 17; ++channels) {
    const Tensor x = sqrt(random_tensor({channels, 19, channels}, channels, DType::f32, -0.05, 1));
    for (const int axis : {1, 2}) {
      if (x.dim(axis) == 1) continue;
      check_against_portable([=](const Tensor& t) { return max(t, axis); }, {x}, "simd", exactly);
      check_against_portable([=](const Tensor& t) { return min(t, axis); }, {x}, "simd", exactly);
    }
    const Tensor lines = sqrt(floor(random_tensor({9, channels + 1}, 1, DType::f32, -0.3, 4)));
    check_against_portable([](const Tensor& t) { return argmax(t, 1); }, {lines}, "simd", exactly);
    check_against_portable([](const Tensor& t) { return argmin(t, 1); }, {lines}, "simd", exactly);
  }
}

Function batch_norm_along(int axis, Activation activation) {
  return [=](const Tensor& x, const Tensor& scale, const Tensor& bias) {
    return batch_norm(x, scale, bias, {.channel_axis = axis, .activation = activation});
  };
}

std::vector<Tensor> norm_inputs(const Shape& shape, int64_t channels, DType dtype) {
  return {random_tensor(shape, 1, dtype, 1, 5), random_tensor(channels, 2, dtype),
          random_tensor(channels, 3, dtype)};
}

TEST_CASE("tuned batch norm matches the portable one in any layout") {
  Dice dice(7);
  for (int round = 0; round < 80; ++round) {
    const int64_t channels = dice.one_of({1, 3, 8, 16, 17, 24, 32, 48, 80, 130, 600});
    const int64_t inner = channels > 80 ? 1 : dice.one_of({1, 1, 1, 2, 7, 49, 200});
    const Shape shape = {dice.between(8, 8 + 20000 / (channels * inner + 8)), channels, inner};
    const DType dtype = dice.flip() ? DType::f32 : DType::f64;
    const Activation activation = dice.flip() ? Activation::relu : Activation::none;
    INFO(to_string(shape));
    std::vector<Tensor> inputs = norm_inputs(shape, channels, dtype);
    check_against_portable(batch_norm_along(1, activation), inputs, "simd simd",
                           rounding_of_sums(dtype));

    inputs.push_back(random_tensor(channels, 4, dtype, 2, 4));
    inputs.push_back(random_tensor(channels, 5, dtype, 1, 2));
    const auto inference = [=](const std::vector<Tensor>& t) {
      return std::vector{batch_norm_inference(t[0], t[1], t[2], t[3], t[4],
                                              {.channel_axis = 1, .activation = activation})};
    };
    check_against_portable(inference, inputs, "simd", rounding_of_sums(dtype));
  }
}

TEST_CASE("tuned norms of short runs match the portable ones") {
  for (const int64_t length : {5, 8, 16, 33, 64, 777, 4096}) {
    for (const DType dtype : {DType::f32, DType::f64}) {
      INFO("length ", length);
      const std::vector<Tensor> inputs = norm_inputs({6, length}, 6, dtype);
      for (const Activation activation : {Activation::none, Activation::relu}) {
        check_against_portable(batch_norm_along(0, activation), inputs, "runs runs",
                               rounding_of_sums(dtype));
      }
    }
  }
}

const Function plain_layer_norm = [](const Tensor& x, const Tensor& scale, const Tensor& bias) {
  return layer_norm(x, scale, bias);
};

TEST_CASE("tuned layer norm matches the portable one in one kernel each way") {
  for (const Shape& shape :
       {Shape(1, 5), Shape(300, 8), Shape(37, 33), Shape(20, 777), Shape(3, 16384)}) {
    for (const DType dtype : {DType::f32, DType::f64}) {
      INFO(to_string(shape));
      const std::vector<Tensor> inputs = norm_inputs(shape, shape[1], dtype);
      check_against_portable(plain_layer_norm, inputs, "runs", rounding_of_sums(dtype));
      CHECK(paths_taken([&] {
              values_and_gradients(plain_layer_norm, inputs);
            }).ends_with("runs runs"));
    }
  }
  check_against_portable(plain_layer_norm, norm_inputs({16, 16385}, 16385, DType::f32), "",
                         rounding_of_sums(DType::f32));
}

TEST_CASE("a dy of 0 masks a layer norm's infinite scale") {
  const Tensor x = random_tensor({40, 20}, 1);
  const Tensor is_used = not_equal(arange(20), 7);
  const Tensor dy = where(is_used, random_tensor(x.shape(), 2), 0);
  const auto gradients = [&](float unused) {
    return grad(plain_layer_norm, dy)({x, where(is_used, ones(20), unused), zeros(20)});
  };
  const std::vector<Tensor> expected = gradients(1);
  const std::vector<Tensor> actual = gradients(std::numeric_limits<float>::infinity());
  for (size_t i = 0; i < 3; ++i)
    CHECK(is_close(actual[i], expected[i], rounding_of_sums(DType::f32)));
}

TEST_CASE("a broadcast factor's gradient has the bits of a product and then a sum") {
  for (const Shape& shape : {Shape(700, 9, 1), Shape(5, 300, 19), Shape(3, 5000, 1)}) {
    INFO(to_string(shape));
    const Tensor x = random_tensor(shape, 1);
    const Tensor dy = random_tensor(shape, 2);
    const Function scaled = [&](const Tensor& factor) { return x * factor; };
    const Profiler profiler;
    const Tensor gradient = grad(scaled, dy)(ones({shape[0], 1, shape[2]}));
    CHECK(std::ranges::count(profiler.ops(), "mul_grad", &OpProfile::op) == 1);
    CHECK(has_same_bits(gradient, sum(dy * x, 1, {.keepdims = true})));
  }
}

TEST_CASE("tuned batch norm finds a small variance far from zero, also beside outliers") {
  std::vector<float> values(4000, 10000);
  values[1] = 10001;
  values[2] = 9999;
  for (const float outlier : {10000.0F, 1e6F}) {
    values[0] = values[2472] = outlier;
    check_against_portable(batch_norm_along(-1, Activation::none),
                           {tensor(values, {4000, 1}), ones(1), zeros(1)}, "simd simd",
                           {1e-4, 1e-3});
  }
}

TEST_CASE("tuned softmax and cross-entropy match the portable ones") {
  Dice dice(8);
  for (int round = 0; round < 45; ++round) {
    const Shape shape = random_extents(dice);
    INFO(to_string(shape));
    const Tensor logits = random_tensor(shape, round, DType::f32, -8, 8);
    const Tensor masked = where(logits < -7.9, -std::numeric_limits<float>::infinity(), logits);
    check_against_portable([](const Tensor& x) { return softmax(x, 1); }, {masked}, "simd",
                           default_tolerance(DType::f32));
    check_against_portable([](const Tensor& x) { return log_softmax(x, 1); }, {logits}, "simd",
                           rounding_of_sums(DType::f32));

    const Tensor labels = random_tensor(shape[0], round, DType::i64, 0, shape[1]);
    const CrossEntropyOptions options = {.reduction = Reduction::none,
                                         .label_smoothing = round % 2 * 0.1};
    check_against_portable([&](const Tensor& x) { return cross_entropy(x, labels, options); },
                           {random_tensor({shape[0], shape[1]}, round, DType::f32, -8, 8)},
                           "portable simd", default_tolerance(DType::f32));
  }
}

TEST_CASE("a batch norm that is written past the cache matches the portable one" *
          doctest::test_suite("full size")) {
  for (const int64_t channels : {24, 1040}) {
    check_against_portable(batch_norm_along(-1, Activation::none),
                           norm_inputs({3200000 / channels, channels}, channels, DType::f32),
                           "simd simd", {1e-4, 1e-3});
  }
}

TEST_CASE("a layer norm that is written past the cache matches the portable one" *
          doctest::test_suite("full size")) {
  check_against_portable(plain_layer_norm, norm_inputs({4200, 768}, 768, DType::f32), "runs",
                         {1e-4, 1e-3});
}

TEST_CASE("tuned reductions are repeatable on any number of threads") {
  const Tensor x = random_tensor({5003, 40}, 1);
  check_bits_across_threads([](const Tensor& t) { return sum(t); }, {x});
  check_bits_across_threads([](const Tensor& t) { return sum(t, 0); }, {x});
  check_bits_across_threads([](const Tensor& t) { return softmax(t); }, {x});
  check_bits_across_threads(batch_norm_along(-1, Activation::relu),
                            norm_inputs(x.shape(), 40, DType::f32));
  check_bits_across_threads(batch_norm_along(1, Activation::none),
                            norm_inputs({90, 5, 400}, 5, DType::f32));
  check_bits_across_threads(plain_layer_norm, norm_inputs(x.shape(), 40, DType::f32));
}

}  // namespace
}  // namespace spool::testing
