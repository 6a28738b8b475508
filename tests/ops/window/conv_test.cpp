#include <spool/arrange.h>
#include <spool/conv.h>
#include <spool/reduce.h>

#include <cmath>

#include "tests/support/kernel_choice.h"
#include "tests/support/windows.h"

namespace spool::testing {

TEST_CASE("same padding stops at 0 when the stride is above the filter size") {
  const auto [y, pullback] = vjp(
      [](const Tensor& x, const Tensor& filter) {
        return conv(x, filter, {.strides = 4, .padding = Padding::same, .layout = "NWC"});
      },
      {signal_of({1, 2, 3, 4, 5, 6, 7, 8}), image_of({1, 10}, {2, 1, 1})});
  CHECK(has_values(y[0], {21, 65}));
  const std::vector<Tensor> gradients = pullback(std::vector{ones_like(y[0])});
  CHECK(has_values(gradients[0], {1, 10, 0, 0, 1, 10, 0, 0}));
  CHECK(has_values(gradients[1], {6, 8}));
}

TEST_CASE("same padding with dilation puts an odd row at the end") {
  const Tensor x = image_of({1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}, {1, 3, 4, 1});
  const Tensor filter = image_of({1, 1, 1, 1, 1, 1}, {2, 3, 1, 1});
  CHECK(has_values(conv(x, filter, {.dilations = {3, 2}, .padding = Padding::same}),
                   {20, 22, 20, 22, 4, 6, 4, 6, 12, 14, 12, 14}));
}

TEST_CASE("an empty batch gives whole filter and bias gradients of exactly 0") {
  const Tensor filter = random_image({3, 3, 2, 4}, 1);
  const Tensor bias = random_image({4}, 2);
  {
    // Leaves NaNs in the blocks that the gradients will get.
    const std::vector<Tensor> litter = {full_like(filter, NAN), full_like(filter, NAN),
                                        full_like(bias, NAN), full_like(bias, NAN)};
  }
  const auto [y, pullback] =
      vjp([](const Tensor& x, const Tensor& w, const Tensor& b) { return conv(x, w, {.bias = b}); },
          {image_of({}, {0, 5, 5, 2}), filter, bias});
  CHECK(y[0].shape() == Shape(0, 3, 3, 4));
  const std::vector<Tensor> gradients = pullback(y);
  CHECK(gradients[0].shape() == Shape(0, 5, 5, 2));
  CHECK(has_same_bits(gradients[1], zeros_like(filter)));
  CHECK(has_same_bits(gradients[2], zeros_like(bias)));
}

TEST_CASE("a convolution over no channels gives its bias") {
  const Tensor x = image_of({}, {1, 2, 0});
  const Tensor filter = image_of({}, {1, 0, 2});
  CHECK(has_values(conv(x, filter, {.layout = "NWC"}), {0, 0, 0, 0}));
  const Tensor bias = image_of({-1, 2}, {2});
  CHECK(has_values(conv(x, filter, {.layout = "NWC", .bias = bias, .activation = Activation::relu}),
                   {0, 2, 0, 2}));
}

TEST_CASE("groups split the channels into consecutive runs") {
  const Tensor x = image_of({1, 2, 3, 4}, {1, 1, 4});
  CHECK(has_values(conv(x, image_of({1, 10, 100, 1000}, {1, 2, 2}), {.layout = "NWC", .groups = 2}),
                   {201, 4030}));
}

TEST_CASE("a convolution's bias and activation equal their plain decomposition") {
  const std::vector<Tensor> inputs = {random_image({2, 3, 5, 4}, 1, DType::f64),
                                      random_image({2, 2, 3, 5}, 2, DType::f64),
                                      random_image({5}, 3, DType::f64)};
  const Tensor dy = random_image({2, 5, 4, 3}, 4, DType::f64);
  for (const Activation activation : {Activation::relu, Activation::tanh}) {
    const auto fused = [&](const Tensor& x, const Tensor& w, const Tensor& b) {
      return conv(x, w, {.layout = "NCHW", .bias = b, .activation = activation});
    };
    const auto plain = [&](const Tensor& x, const Tensor& w, const Tensor& b) {
      const Tensor y = conv(x, w, {.layout = "NCHW"}) + reshape(b, {5, 1, 1});
      return activation == Activation::relu ? relu(y) : tanh(y);
    };
    const auto [y, gradients] = value_and_grad(fused, dy)(inputs);
    const auto [plain_y, plain_gradients] = value_and_grad(plain, dy)(inputs);
    CHECK(is_close(y, plain_y));
    for (int i = 0; i < 3; ++i) CHECK(is_close(gradients[i], plain_gradients[i]));
  }
}

TEST_CASE("a 1x1 convolution of large channels-first images equals the channels-last one") {
  const std::vector<Tensor> inputs = {random_image({2, 3, 9, 10}, 1, DType::f64),
                                      random_image({1, 1, 3, 5}, 2, DType::f64),
                                      random_image({5}, 3, DType::f64)};
  const Tensor dy = random_image({2, 5, 9, 10}, 4, DType::f64);
  const auto first = [](const Tensor& x, const Tensor& w, const Tensor& b) {
    return conv(x, w, {.layout = "NCHW", .bias = b, .activation = Activation::relu});
  };
  const auto last = [](const Tensor& x, const Tensor& w, const Tensor& b) {
    const Tensor y = conv(transpose(x, {0, 2, 3, 1}), w, {.bias = b});
    return transpose(relu(y), {0, 3, 1, 2});
  };
  const auto [y, gradients] = value_and_grad(first, dy)(inputs);
  const auto [expected, expected_gradients] = value_and_grad(last, dy)(inputs);
  CHECK(is_close(y, expected));
  for (int i = 0; i < 3; ++i) CHECK(is_close(gradients[i], expected_gradients[i]));
}

TEST_CASE("the input gradients of two branches add up inside the convolution kernel") {
  const Tensor x = random_image({2, 4, 4, 3}, 1);
  const Tensor filter = random_image({3, 3, 3, 3}, 2);
  const Tensor dy = random_image(x.shape(), 3);
  const ConvOptions same = {.padding = Padding::same};
  const Tensor one_branch = conv_input_grad(filter, dy, x.shape(), same);

  const auto branches = [&](const Tensor& t) {
    return std::array{conv(t, filter, same), conv(t, filter, same)};
  };
  const Function pullback = vjp(branches, std::vector{x}).second;
  Tensor dx;
  const std::string paths =
      paths_taken([&] { with_portable_kernels([&] { dx = pullback(dy, dy); }); });
  CHECK(paths == "portable portable");
  CHECK(is_close(dx, 2 * one_branch, {1e-5, 1e-5}));

  // Here the gradient so far is the caller's cotangent, which must not be overwritten.
  const auto residual = [&](const Tensor& t) { return conv(t, filter, same) + t; };
  const Tensor through_residual = grad(residual, dy)(x);
  CHECK(has_same_bits(dy, random_image(x.shape(), 3)));
  CHECK(is_close(through_residual, one_branch + dy, {1e-5, 1e-5}));
}

TEST_CASE("conv_transpose spreads each input over a window") {
  const Tensor x = signal_of({1, 2});
  const Tensor filter = image_of({1, 10, 100}, {3, 1, 1});
  ConvTransposeOptions options = {.strides = 2, .layout = "NWC"};
  CHECK(has_values(conv_transpose(x, filter, options), {1, 10, 102, 20, 200}));
  options.padding = Padding::same;
  CHECK(has_values(conv_transpose(x, filter, options), {1, 10, 102, 20}));
  options.padding = 1;
  options.output_padding = 1;
  options.bias = image_of({0.5}, {1});
  CHECK(has_values(conv_transpose(x, filter, options), {10.5, 102.5, 20.5, 200.5}));
  CHECK(
      has_values(conv_transpose(x, filter, {.dilations = 2, .layout = "NWC", .output_padding = 1}),
                 {1, 2, 10, 20, 100, 200, 0}));
}

TEST_CASE("a convolution's refusal gives the values and the rule") {
  const Tensor x = random_image({2, 3, 8, 8}, 1);
  const Tensor filter = random_image({3, 3, 3, 4}, 2);
  CHECK_REFUSED(conv(x, filter), "conv", "[2,3,8,8] (NHWC) has 8 channels", "expects 3",
                "is it NCHW?");
  ConvOptions options = {.layout = "NCHW"};
  const Tensor y = conv(x, filter, options);
  CHECK_REFUSED(conv(x, flatten(filter, 2), options), "filter [3,3,12] has rank 3");
  CHECK_REFUSED(conv(x, cast(filter, DType::f64), options), "f32", "f64");
  CHECK_REFUSED(conv(x, filter, {.dilations = 4, .layout = "NCHW"}), "spans 9", "only 8");
  CHECK_REFUSED(conv(x, filter, {.layout = "NCHW", .groups = 3}), "4 output channels", "3 groups");
  CHECK_REFUSED(conv(x, filter, {.layout = "NCHW", .groups = 0}), "groups is 0");
  CHECK_REFUSED(conv(x, filter, {.layout = "NCHW", .bias = x}), "bias", "must be [4]");
  CHECK_REFUSED(conv_input_grad(filter, flatten(y), x.shape()), "dy [288] has rank 1");
  CHECK_REFUSED(conv_filter_grad(x, x, filter.shape(), options), "dy has shape", "[2,4,6,6]");
  CHECK_REFUSED(conv_transpose(x, filter, {.layout = "NCHW"}), "has 3 channels", "expects 4");
  CHECK_REFUSED(conv_transpose(y, filter, {.strides = 2, .layout = "NCHW", .output_padding = 2}),
                "output_padding 2", "stride 2");
  options.activation = Activation::relu;
  CHECK_REFUSED(conv_input_grad(filter, y, x.shape(), options), "conv_input_grad", ".activation");
}

}  // namespace spool::testing
