#include <spool/arrange.h>
#include <spool/linalg.h>
#include <spool/reduce.h>
#include <spool/tape.h>

#include "tests/ops/decomposition.h"
#include "tests/support/kernel_choice.h"

namespace spool::testing {
namespace {

Tensor product_by_broadcasting(const Tensor& a, const Tensor& b) {
  return sum(unsqueeze(a, -1) * unsqueeze(b, -3), -2);
}

TEST_CASE("matmul multiplies matrices and vectors") {
  const Tensor a = placed_floats({1, 2, 3, 4, 5, 6}, {2, 3});
  const Tensor three = placed_floats({1, 10, 100}, {3});
  CHECK(is_close(matmul(a, transpose(a)), tensor<float>({14, 32, 32, 77}, {2, 2})));
  CHECK(is_close(matmul(a, three), tensor<float>({321, 654})));
  CHECK(is_close(matmul(placed_floats({1, 10}, {2}), a), tensor<float>({41, 52, 63})));
  CHECK(is_close(matmul(three, three), scalar(10101.0F)));
}

TEST_CASE("matmul broadcasts batch dims, in values and gradients") {
  const std::vector<std::pair<Shape, Shape>> shapes = {
      {{5, 33}, {33, 7}},     {{2, 3, 4, 5}, {5, 2}},    {{4, 5}, {3, 5, 2}},
      {{3, 4, 5}, {3, 5, 2}}, {{2, 1, 4, 5}, {3, 5, 2}}, {{1, 4, 5}, {3, 5, 1}}};
  for (const auto& [a, b] : shapes) {
    for (const DType dtype : {DType::f32, DType::f64}) {
      check_decomposition(matmul, product_by_broadcasting,
                          {placed_random(a, 1, dtype), placed_random(b, 2, dtype)});
    }
  }
}

TEST_CASE("a batch times one matrix takes one kernel, and so does each gradient") {
  Tape tape;
  const Tensor x = tape.watch(placed_random({2, 3, 4, 5}, 1));
  const Tensor weight = tape.watch(placed_random({5, 2}, 2));
  const Tensor cotangent = placed_random({2, 3, 4, 2}, 3);
  const kernels::PathLog log;
  tape.gradient(matmul(x, weight), {.cotangent = cotangent});
  CHECK(log.paths().size() == 3);
}

TEST_CASE("linear equals matmul, bias and activation") {
  const std::vector<std::pair<Activation, Function>> activations = {
      {Activation::none, [](Tensor y) { return y; }},
      {Activation::relu, relu},
      {Activation::gelu, gelu}};
  for (const auto& choice : activations) {
    for (const Shape& shape : {Shape(6), Shape(9, 6), Shape(2, 3, 6)}) {
      check_decomposition(
          [&](Tensor x, Tensor w, Tensor b) {
            return linear(x, w, {.bias = b, .activation = choice.first});
          },
          [&](Tensor x, Tensor w, Tensor b) { return choice.second(matmul(x, w) + b); },
          {placed_random(shape, 1, DType::f32), placed_random({6, 19}, 2, DType::f32),
           placed_random({19}, 3, DType::f32)});
    }
  }
}

TEST_CASE("products take empty tensors") {
  const Tensor no_columns = placed_random({2, 0}, 1, DType::f32);
  const Tensor no_rows = placed_random({0, 2}, 2, DType::f32);
  CHECK(is_close(matmul(no_columns, no_rows), zeros({2, 2})));
  CHECK(matmul(no_rows, no_columns).shape() == Shape(0, 0));
  CHECK(matmul(placed_random({0, 2, 3}, 1), placed_random({1, 3, 4}, 2)).shape() == Shape(0, 2, 4));
  const Tensor bias = placed_floats({-1, 3}, {2});
  CHECK(has_values(linear(no_columns, no_rows, {.bias = bias, .activation = Activation::relu}),
                   {0, 3, 0, 3}));

  const auto total = [](Tensor x, Tensor w, Tensor b) { return sum(linear(x, w, {.bias = b})); };
  const auto gradients =
      grad(total)({placed_random({3, 0, 4}, 1, DType::f32), placed(ones({4, 2})), bias});
  CHECK(is_close(gradients[1], zeros({4, 2})));
  CHECK(is_close(gradients[2], zeros({2})));
}

TEST_CASE("a long product and its gradient have the same bits on any number of threads") {
  const Tensor a = random_tensor({20, 3001}, 1);
  const Tensor b = random_tensor({3001, 24}, 2);
  const auto product_and_gradient = [&](int threads) {
    std::pair<Tensor, Tensor> result;
    with_threads(threads, [&] {
      result = value_and_grad([&](Tensor x) { return matmul(x, b); }, ones({20, 24}))(a);
    });
    return result;
  };
  const auto expected = product_and_gradient(1);
  for (const int threads : {2, 3, 8}) {
    const auto actual = product_and_gradient(threads);
    CHECK(has_same_bits(actual.first, expected.first));
    CHECK(has_same_bits(actual.second, expected.second));
  }
}

TEST_CASE("products refuse operands that do not go together") {
  CHECK_REFUSED(matmul(ones({3, 8}), ones({3, 8})), "matmul", "shape", "[3,8]", "transpose");
  CHECK_REFUSED(matmul(ones({2, 3, 4}), ones({5, 4, 1})), "shape", "[2,3,4]", "[5,4,1]");
  CHECK_REFUSED(matmul(ones({}), ones({2})), "rank");
  CHECK_REFUSED(matmul(ones({2}), ones({2}, {.dtype = DType::f64})), "dtype");
  CHECK_REFUSED(matmul(tensor<int32_t>({1}), tensor<int32_t>({1})), "dtype", "i32");
  CHECK_REFUSED(linear(ones({2, 3}), ones({5, 3})), "linear", "3 features", "expects 5");
  CHECK_REFUSED(linear(ones({2, 3}), ones({3})), "linear", "rank");
  CHECK_REFUSED(linear(ones({2, 3}), ones({3, 5}), {.bias = ones({3})}), "bias", "[3]", "[5]");
}

}  // namespace
}  // namespace spool::testing
