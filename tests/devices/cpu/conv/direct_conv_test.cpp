#include <cmath>

#include "autograd/op/thread_state.h"
#include "core/tensor_access.h"
#include "devices/backend.h"
#include "devices/cpu/conv/narrow.h"
#include "devices/cpu/parallel.h"
#include "tests/devices/cpu/product_cases.h"
#include "tests/support/kernel_choice.h"

namespace spool::testing {
namespace {

kernels::WindowAxis random_conv_axis(Dice& dice, int64_t most_input) {
  const int64_t size = dice.between(1, 4);
  const int64_t stride = dice.one_of({1, 1, 2, 2, 3, 4});
  const int64_t dilation = dice.one_of({1, 1, 1, 2, 3});
  const int64_t before = dice.one_of({0, 0, 1, 2, 4});
  const int64_t after = dice.one_of({0, 0, 1, 3});
  const int64_t least_input = std::max<int64_t>(1, (size - 1) * dilation + 1 - before - after);
  const int64_t input = std::max(least_input, dice.between(1, most_input));
  return window_axis(input, size, stride, dilation, before, after);
}

kernels::Conv random_direct_conv(Dice& dice, kernels::ConvPass pass) {
  kernels::Conv conv = {};
  conv.pass = pass;
  conv.window.batch = dice.between(1, 3);
  const int64_t rank = dice.between(1, 3);
  for (int64_t axis = 3 - rank; axis < 3; ++axis) {
    conv.window.axes[axis] = random_conv_axis(dice, rank == 1 ? 60 : 18 / rank);
  }
  conv.groups = dice.one_of({1, 1, 1, 2, 3});
  // One input channel for each group is depthwise, which has kernels of its own.
  const int64_t fewest = conv.groups == 1 ? 1 : 2;
  conv.in_channels = conv.groups * dice.one_of({fewest, 3, 4, 8, 16, 21});
  conv.out_channels = conv.groups * dice.one_of({1, 2, 8, 16, 24, 35, 53});
  conv.relu = pass == kernels::ConvPass::forward && dice.one_in(2);
  conv.accumulate = dice.one_in(2);
  return conv;
}

}  // namespace

TEST_CASE("direct convolution agrees with the portable one on random geometries") {
  const detail::ScopedValue no_winograd(kernels::settings().winograd, false);
  Dice dice(2);
  for (const kernels::ConvPass pass : conv_passes) {
    Paths paths;
    for (int round = 0; round < 100; ++round) {
      const kernels::Conv conv = random_direct_conv(dice, pass);
      paths.merge(check_against_portable(ProductCase(conv, dice.one_in(2))));
    }
    paths.erase("depthwise");  // Whether a group is narrow depends on the vector's length.
    CHECK(paths == Paths{"direct", pass == kernels::ConvPass::input_grad ? "scatter" : "mirror"});
  }
}

TEST_CASE("large images that are used lightly are convolved without a padded copy") {
  for (const kernels::ConvPass pass :
       {kernels::ConvPass::forward, kernels::ConvPass::filter_grad}) {
    kernels::Conv conv = same_conv(pass, 4, 65, 64, 2);
    conv.window.axes[1] = conv.window.axes[2] = window_axis(65, 3, 2, 1, 1, 1);
    conv.accumulate = true;
    const ProductCase product(conv, true);
    CHECK(check_against_portable(product) == Paths{"direct"});
    const int64_t before = detail::host_memory().stats().live_bytes;
    detail::host_memory().take_recent_peak();
    product.run();
    const int64_t taken = detail::host_memory().take_recent_peak() - before;
    CHECK(taken / detail::byte_size(product.a.spec()) == 1);  // The copy that `run` makes.
  }
}

TEST_CASE("narrow convolutions agree with the portable one on random geometries") {
  Dice dice(3);
  for (const kernels::ConvPass pass : conv_passes) {
    for (int round = 0; round < 40; ++round) {
      kernels::Conv conv = random_direct_conv(dice, pass);
      conv.groups = 1;
      const bool scatters = pass == kernels::ConvPass::input_grad;
      (scatters ? conv.in_channels : conv.out_channels) = dice.between(1, 5);
      for (kernels::WindowAxis& axis : conv.window.axes) {
        axis = window_axis(axis.input, axis.size, scatters ? axis.stride : 1, axis.dilation,
                           axis.pad_before, axis.pad_after);
      }
      ProductCase product(conv, dice.one_in(2));
      product.algorithm = [&](const kernels::Conv& filled) {
        (scatters ? cpu::product::convolve_by_scattering<float>
                  : cpu::product::convolve_mirrored<float>)(filled);
        return "narrow";
      };
      check_against_portable(product);
    }
  }
}

TEST_CASE("a result with few channels is scattered or mirrored, across boxes") {
  const detail::ScopedValue no_winograd(kernels::settings().winograd, false);
  kernels::Conv stem = same_conv(kernels::ConvPass::input_grad, 1, 1, 2, 24);
  stem.window.axes[1] = window_axis(30, 5, 2, 1, 2, 2);
  stem.window.axes[2] = window_axis(250, 3, 2, 1, 1, 0);
  CHECK(check_against_portable(ProductCase(stem)) == Paths{"scatter"});
  const kernels::Conv deep = same_conv(kernels::ConvPass::input_grad, 1, 6, 1, 600);
  CHECK(check_against_portable(ProductCase(deep)) == Paths{"scatter"});
  for (const auto pass : {kernels::ConvPass::forward, kernels::ConvPass::filter_grad}) {
    CHECK(check_against_portable(ProductCase(same_conv(pass, 1, 70, 24, 1), true)) ==
          Paths{"mirror"});
  }
}

TEST_CASE("direct convolution agrees with the portable one across blocks and chunks") {
  const detail::ScopedValue no_winograd(kernels::settings().winograd, false);
  for (const kernels::ConvPass pass : conv_passes) {
    for (kernels::Conv conv :
         {same_conv(pass, 4, 23, 15, 18), same_conv(pass, 1, 5, 144, 100),
          same_conv(pass, 2, 15, 160, 32, 1, 1), same_conv(pass, 1, 6, 64, 112)}) {
      conv.relu = pass == kernels::ConvPass::forward;
      conv.accumulate = pass == kernels::ConvPass::input_grad || conv.window.batch == 1;
      CHECK(check_against_portable(ProductCase(conv, true)) == Paths{"direct"});
    }
  }
}

TEST_CASE("padding adds nothing, even under a NaN or an infinity") {
  Dice dice(6);
  for (const kernels::ConvPass pass : conv_passes) {
    for (int round = 0; round < 60; ++round) {
      ProductCase product(random_direct_conv(dice, pass), dice.one_in(2));
      Tensor& operand = dice.one_in(4) ? product.a : product.b;
      auto* values = static_cast<float*>(detail::TensorAccess::writable(operand));
      product.keeps_forms = round % 2 == 0;
      values[dice.between(0, operand.numel() - 1)] = dice.one_in(4) ? NAN : INFINITY;
      INFO(product.description());
      const ProductResult result = product.run(DType::f64);
      INFO(result.path);
      CHECK(is_close(result.values, product.exact()));
    }
  }
}

TEST_CASE("a convolution adds its sums and its bias to the result, and then applies relu") {
  const std::array<float, 3> x = {1, 2, 3};
  const std::array<float, 2> filter = {INFINITY, 1};
  const float bias = 10;
  kernels::Conv conv = same_conv(kernels::ConvPass::forward, 1, 1, 1, 1, 1, 1);
  conv.window.axes[2] = window_axis(3, 2, 1, 3, 3, 0);  // The first tap meets only padding.
  conv.dtype = DType::f32;
  conv.a = x.data();
  conv.b = filter.data();
  conv.bias = &bias;
  conv.relu = conv.accumulate = true;
  const auto check = [&] {
    std::array<float, 3> y = {100, -20, -5};
    conv.result = y.data();
    kernels::launch(Device::cpu(), conv);
    CHECK(y == std::array<float, 3>{111, 0, 8});
  };
  check();
  with_portable_kernels(check);
}

TEST_CASE("depthwise convolution accumulates in every pass") {
  for (const kernels::ConvPass pass : conv_passes) {
    for (const int64_t outputs : {6, 12}) {
      kernels::Conv conv = same_conv(pass, 2, 7, 6, outputs);
      conv.groups = 6;
      conv.relu = pass == kernels::ConvPass::forward;
      conv.accumulate = true;
      CHECK(check_against_portable(ProductCase(conv, true)) == Paths{"depthwise"});
    }
  }
}

TEST_CASE("convolutions are right with kept forms, and on a thread that works alone") {
  const detail::ScopedValue no_winograd(kernels::settings().winograd, false);
  Dice dice(7);
  for (const kernels::ConvPass pass : conv_passes) {
    std::vector<kernels::Conv> convs = {same_conv(pass, 3, 13, 80, 32, 1, 1),
                                        same_conv(pass, 2, 28, 1, 32), same_conv(pass, 1, 9, 24, 1),
                                        same_conv(pass, 1, 5, 144, 100)};
    for (int round = 0; round < 30; ++round) convs.push_back(random_direct_conv(dice, pass));
    for (const kernels::Conv& conv : convs) {
      ProductCase product(conv, dice.flip());
      product.keeps_forms = true;
      check_against_portable(product);
      const cpu::WorkingAlone alone;
      product.keeps_forms = dice.flip();
      check_against_portable(product);
    }
  }
}

TEST_CASE("padding that dwarfs the image is left to the portable convolution") {
  constexpr int64_t far = int64_t{1} << 40;
  kernels::Conv conv = same_conv(kernels::ConvPass::forward, 1, 3, 4, 4);
  conv.window.axes[2] = window_axis(3, 3, far, 1, far, far);
  CHECK(ProductCase(conv).run().path == kernels::portable_path);
}

}  // namespace spool::testing
