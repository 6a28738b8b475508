// What is asked of cuBLAS and cuDNN. No two extents of a shape agree, so a swap cannot hide.
#include <algorithm>
#include <cmath>

#include "tests/devices/cuda/compare.h"
#include "tests/devices/cuda/conv_cases.h"

namespace spool::testing {
namespace {

/// For sums of up to a few hundred products of numbers below 1. TF32 would miss it a hundredfold.
Tolerance product_tolerance(DType dtype) {
  return dtype == DType::f32 ? Tolerance{1e-5, 2e-5} : default_tolerance(dtype);
}

Function conv_with(const ConvOptions& options) {
  return [options](const Tensor& x, const Tensor& filter) { return conv(x, filter, options); };
}

const Function matmul_of = [](const Tensor& a, const Tensor& b) { return matmul(a, b); };

TEST_CASE("cuBLAS gets a product's arguments in its own order") {
  const std::vector<std::pair<Shape, Shape>> shapes = {
      {{3, 5}, {5, 7}},    {{2, 3, 5}, {2, 5, 7}}, {{2, 3, 5}, {5, 7}}, {{3, 5}, {2, 5, 7}},
      {{1, 5}, {5, 7}},    {{3, 1}, {1, 7}},       {{3, 5}, {5, 1}},    {{5}, {5}},
      {{36, 64}, {64, 44}}};
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const auto& shape : shapes) {
      INFO(shape.first, " times ", shape.second);
      const Tensors inputs = {random_tensor(shape.first, 1, dtype),
                              random_tensor(shape.second, 2, dtype)};
      // The gradients are the products with either operand transposed.
      CHECK(gpu_matches_cpu(matmul_of, inputs, product_tolerance(dtype)));
      // Spool's own tiles take a small f32 product, unless both sides differ along a batch.
      const bool is_batch = shape.second.rank() == 3;
      CHECK(gpu_paths(matmul_of, inputs) == (dtype == DType::f64 || is_batch ? "cublas" : "tiles"));
    }
  }
}

TEST_CASE("cuDNN gets the filter transposed, and its gradient is transposed back") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const ConvCase& one : uneven_convolutions()) {
      INFO(one.x, " with ", one.filter, " in ", dtype);
      const Tensors inputs = {random_tensor(one.x, 1, dtype), random_tensor(one.filter, 2, dtype)};
      CHECK(gpu_matches_cpu(conv_with(one.options), inputs, product_tolerance(dtype)));
      CHECK(gpu_repeats(conv_with(one.options), inputs));
      const bool suits_tiles = dtype == DType::f32 && one.options.groups == 1 && one.x.rank() < 5;
      CHECK(gpu_paths(conv_with(one.options), inputs) == (suits_tiles ? "tiles" : "cudnn"));
    }
  }
}

TEST_CASE("cuDNN adds an input gradient to one that is already there") {
  const Function two_branches = [](const Tensor& x, const Tensor& a, const Tensor& b) {
    return concat({conv(x, a, {.padding = Padding::same, .groups = 2}), conv(x, b, {.groups = 2})},
                  -1);
  };
  const Tensors inputs = {random_tensor({2, 9, 11, 10}, 1), random_tensor({3, 4, 5, 14}, 2),
                          random_tensor({1, 1, 5, 6}, 3)};
  CHECK(gpu_matches_cpu(two_branches, inputs, product_tolerance(DType::f32)));

  simulation().convolutions.clear();
  Tensors simulated = inputs;
  for (Tensor& x : simulated) x = to(x, simulated_gpu());
  grad([&](const Tensors& all) { return sum(two_branches(all).front()); })(simulated);
  CHECK(std::ranges::count(simulation().convolutions, true, &cuda::ConvProblem::accumulate) == 1);
}

TEST_CASE("a transposed convolution may have more outputs than its windows reach") {
  const Function f = [](const Tensor& x, const Tensor& filter) {
    return conv_transpose(x, filter, {.dilations = 3, .padding = 1, .output_padding = {1, 2}});
  };
  const Tensors inputs = {random_tensor({2, 6, 8, 5}, 1), random_tensor({3, 4, 7, 5}, 2)};
  CHECK(gpu_matches_cpu(f, inputs, product_tolerance(DType::f32)));
}

TEST_CASE("the libraries take a slice that is aligned to its element only") {
  const Function f = [](const Tensor& x, const Tensor& filter, const Tensor& weight) {
    const Tensor rest = slice(x, 1, 3);
    return Tensors{conv(rest, filter), linear(rest, weight)};
  };
  const Tensors inputs = {random_tensor({3, 9, 11, 5}, 1), random_tensor({3, 4, 5, 7}, 2),
                          random_tensor({5, 6}, 3)};
  CHECK(gpu_matches_cpu(f, inputs, product_tolerance(DType::f32)));
}

TEST_CASE("a bias and a relu after the libraries keep a NaN") {
  const Function f = [](const Tensor& x, const Tensor& weight, const Tensor& bias) {
    const Tensor filter = reshape(weight, {1, 1, 5, -1});
    return Tensors{linear(x, weight, {.bias = bias, .activation = Activation::relu}),
                   conv(x, filter, {.bias = bias, .activation = Activation::relu})};
  };
  for (const int64_t outputs : {7, 12}) {
    const Tensor bias = slice_update(random_tensor({outputs}, 3), tensor<float>({NAN}), 2);
    const Tensors inputs = {random_tensor({2, 3, 4, 5}, 1), random_tensor({5, outputs}, 2), bias};
    CHECK(gpu_matches_cpu(f, inputs, product_tolerance(DType::f32)));
  }
}

TEST_CASE("cuDNN's padding adds nothing, even under an infinite weight") {
  const ConvOptions options{.padding = Padding::same};
  const Tensor x = random_tensor({2, 5, 6, 3}, 1, DType::f64, 1, 2);
  const Tensor filter =
      slice_update(random_tensor({3, 2, 3, 4}, 2, DType::f64),
                   full({1, 1, 1, 1}, INFINITY, {.dtype = DType::f64}), {0, 1, 2, 3});
  CHECK(gpu_matches_cpu(conv_with(options), {x, filter}, product_tolerance(DType::f64)));
}

TEST_CASE("bf16 allows TF32 to a convolution and both its gradients, in f32 only") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    simulation().convolutions.clear();
    const TensorOptions options{.dtype = dtype, .device = simulated_gpu()};
    const Tensor x = ones({64, 8, 8, 4}, options);
    grad([](const Tensor& images, const Tensor& filter) {
      return sum(conv(images, filter, {.precision = Precision::bf16}));
    })({x, ones({3, 3, 4, 4}, options)});
    CHECK(simulation().convolutions.size() == 3);
    for (const cuda::ConvProblem& problem : simulation().convolutions) {
      CHECK(problem.tf32 == (dtype == DType::f32));
    }
  }
}

TEST_CASE("TF32 is used only when asked for, and only in f32") {
  const auto asks_for_tf32 = [](DType dtype) {
    simulation().convolutions.clear();
    const Tensor x = ones({1, 1, 1, 2}, {.dtype = dtype, .device = simulated_gpu()});
    conv(x, x, {.groups = 2});
    return simulation().convolutions.begin()->tf32;
  };
  CHECK_FALSE(asks_for_tf32(DType::f32));

  const detail::ScopedValue restore(kernels::settings().tf32, false);
  enable_tf32(true);
  CHECK(asks_for_tf32(DType::f32));
  CHECK_FALSE(asks_for_tf32(DType::f64));
  const Tolerance ten_bits{2e-3, 2e-2};
  CHECK(gpu_matches_cpu(conv_with({}),
                        {random_tensor({2, 9, 11, 32}, 1), random_tensor({1, 3, 32, 48}, 2)},
                        ten_bits));
  CHECK(gpu_matches_cpu(matmul_of, {random_tensor({36, 64}, 1), random_tensor({64, 44}, 2)},
                        ten_bits));
}

TEST_CASE("a convolution that cuDNN cannot plan runs the portable kernel on the GPU") {
  const detail::ScopedValue no_plans(simulation().has_conv_plans, false);
  const Tensor x = random_tensor({2, 9, 11, 5}, 1, DType::f64);
  const Tensor filter = random_tensor({3, 4, 5, 7}, 2, DType::f64);
  Tensor y;
  CHECK(paths_taken([&] { y = conv(to(x, simulated_gpu()), to(filter, simulated_gpu())); }) ==
        "portable");
  CHECK(y.device() == simulated_gpu());
  CHECK(is_close(y, conv(x, filter), product_tolerance(DType::f64)));
}

}  // namespace
}  // namespace spool::testing
