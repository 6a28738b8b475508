#include "devices/cpu/winograd/winograd.h"

#include <spool/runtime.h>

#include "autograd/op/thread_state.h"
#include "core/tensor_access.h"
#include "devices/backend.h"
#include "devices/cpu/parallel.h"
#include "devices/cpu/winograd/transform.h"
#include "devices/kept_forms.h"
#include "tests/devices/cpu/product_cases.h"
#include "tests/support/kernel_choice.h"

namespace spool::testing {
namespace {

/// The bound that docs/winograd.md states.
constexpr double winograd_error = 2e-5;

struct TileShape {
  int64_t taps;
  int64_t tile;
};

/// Every one that the selection rules can choose.
std::vector<TileShape> all_tile_shapes() {
  std::vector<TileShape> shapes = {{1, 1}};
  for (const int points : cpu::product::point_counts) {
    for (int64_t tile = 2; tile < points && tile <= cpu::product::longest_tile; ++tile) {
      shapes.push_back({points - tile + 1, tile});
    }
  }
  return shapes;
}

kernels::WindowAxis random_tiled_axis(Dice& dice, int64_t taps) {
  const int64_t dilation = taps == 1 ? 1 : dice.one_of({1, 1, 2, 3});
  const int64_t span = (taps - 1) * dilation + 1;
  const int64_t before = dice.one_of({0, span / 2, span / 2, span + 1});
  const int64_t after = dice.one_of({0, span / 2, 1});
  const int64_t input = std::max(span - before - after, dice.between(taps, 14));
  return window_axis(input, taps, 1, dilation, before, after);
}

kernels::WindowAxis random_strided_axis(Dice& dice, int64_t most_taps) {
  const int64_t stride = dice.one_of({1, 2, 2, 3});
  const int64_t taps = dice.between(stride, most_taps);
  const int64_t dilation = dice.one_in(4) ? stride + 1 : 1;
  const int64_t span = (taps - 1) * dilation + 1;
  const int64_t before = dice.one_of({0, 1, span / 2, span + 1});
  const int64_t after = dice.one_of({0, span / 2});
  const int64_t input = std::max(span - before - after, dice.between(stride, 11));
  return window_axis(input, taps, stride, dilation, before, after);
}

/// A convolution that is too small to be chosen for Winograd's algorithm, and takes it anyway.
ProductCase forced_winograd(const kernels::Conv& conv, int64_t tile_down, int64_t tile_across,
                            bool has_bias) {
  ProductCase product(conv, has_bias);
  product.algorithm = [=](const kernels::Conv& filled) {
    for (const cpu::product::Piece& piece : cpu::product::pieces_of(filled)) {
      const auto& [depth, height, width] = piece.conv.window.axes;
      cpu::product::convolve_by_winograd(
          piece, cpu::product::Tiling::of(piece.conv, height.size > 1 ? tile_down : 1,
                                          width.size > 1 ? tile_across : 1));
    }
    return "winograd";
  };
  return product;
}

}  // namespace

TEST_CASE("every Winograd tile agrees with the portable convolution on random geometries") {
  Dice dice(4);
  const std::vector<TileShape> others = {{1, 1}, {3, 2}, {3, 4}, {2, 4}};
  for (const kernels::ConvPass pass : conv_passes) {
    for (const TileShape& shape : all_tile_shapes()) {
      for (const bool is_down : {false, true}) {
        const TileShape other = others[dice.between(0, shape.taps + shape.tile > 10 ? 1 : 3)];
        const TileShape down = is_down ? shape : other;
        const TileShape across = is_down ? other : shape;
        kernels::Conv conv = same_conv(pass, dice.between(1, 2), 1, 0, 0);
        conv.window.axes[1] = random_tiled_axis(dice, down.taps);
        conv.window.axes[2] = random_tiled_axis(dice, across.taps);
        conv.groups = dice.one_of({1, 1, 1, 2});
        conv.in_channels = conv.groups * dice.one_of({2, 3, 8, 16, 19});
        conv.out_channels = conv.groups * dice.one_of({2, 8, 16, 21, 50});
        conv.relu = pass == kernels::ConvPass::forward && dice.one_in(2);
        conv.accumulate = pass != kernels::ConvPass::filter_grad && dice.one_in(2);
        check_against_portable(forced_winograd(conv, down.tile, across.tile, dice.one_in(2)),
                               winograd_error);
      }
    }
  }
}

TEST_CASE("the pieces of a strided or 3-D convolution add up to the portable one") {
  Dice dice(5);
  for (const kernels::ConvPass pass : conv_passes) {
    for (int round = 0; round < 40; ++round) {
      kernels::Conv conv = same_conv(pass, dice.between(1, 2), 1, 0, 0);
      for (int axis = dice.one_of({0, 1, 1, 2}); axis < 3; ++axis) {
        conv.window.axes[axis] = random_strided_axis(dice, axis == 0 ? 3 : 5);
      }
      conv.groups = dice.one_of({1, 1, 2});
      conv.in_channels = conv.groups * dice.one_of({2, 3, 16, 19});
      conv.out_channels = conv.groups * dice.one_of({2, 8, 21});
      conv.relu = pass == kernels::ConvPass::forward && dice.one_in(2);
      conv.accumulate = pass != kernels::ConvPass::filter_grad && dice.one_in(2);
      REQUIRE(cpu::product::splits_into_pieces(conv));
      check_against_portable(
          forced_winograd(conv, dice.between(3, 4), dice.between(3, 4), dice.one_in(2)),
          winograd_error);
    }
  }
}

TEST_CASE("a folded convolution agrees with the portable one") {
  Dice dice(6);
  for (int round = 0; round < 30; ++round) {
    kernels::Conv conv =
        same_conv(kernels::ConvPass::forward, 2, 1, dice.between(1, 5), dice.one_of({8, 21}));
    if (dice.one_in(4)) conv.window.axes[0] = window_axis(3, 1, 1, 1, 1, 1);
    for (const int axis : {1, 2}) {
      const int64_t stride = dice.between(1, 3);
      const int64_t taps = dice.between(stride + 1, 3 * stride);
      conv.window.axes[axis] = window_axis(dice.between(taps, 15), taps, stride, 1,
                                           dice.between(0, taps), dice.between(0, 2));
    }
    conv.relu = dice.flip();
    conv.accumulate = dice.flip();
    ProductCase product(conv, dice.flip());
    product.algorithm = [](const kernels::Conv& filled) {
      CHECK(cpu::product::convolve_folded(
          filled, cpu::product::Tiling::of(cpu::product::folded(filled), 3, 4)));
      return "winograd";
    };
    check_against_portable(product, winograd_error);
  }
}

TEST_CASE("large strided and 3-D convolutions take Winograd's algorithm, unless it skips pixels" *
          doctest::test_suite("full size")) {
  for (const kernels::ConvPass pass : conv_passes) {
    const auto with_axes = [&](int first, const kernels::WindowAxis& axis) {
      kernels::Conv conv = same_conv(pass, first == 0 ? 1 : 8, 1, 64, 64);
      std::fill(conv.window.axes.begin() + first, conv.window.axes.end(), axis);
      conv.relu = pass == kernels::ConvPass::forward;
      return check_against_portable(ProductCase(conv, true), winograd_error);
    };
    CHECK(with_axes(1, window_axis(24, 4, 2, 1, 1, 1)) == Paths{"winograd"});
    CHECK(with_axes(0, window_axis(10, 3, 1, 1, 1, 1)) == Paths{"winograd"});
    CHECK(with_axes(1, window_axis(24, 4, 2, 2, 1, 1)) == Paths{"direct"});
  }
}

TEST_CASE("large convolutions take Winograd's algorithm and stay within its error" *
          doctest::test_suite("full size")) {
  for (const kernels::ConvPass pass : conv_passes) {
    kernels::Conv dilated = same_conv(pass, 2, 23, 32, 48);
    for (const int axis : {1, 2}) dilated.window.axes[axis] = window_axis(23, 3, 1, 2, 2, 2);
    // The last two share the filter and the images, and need several blocks of channels.
    for (kernels::Conv conv :
         {same_conv(pass, 3, 24, 35, 48), dilated, same_conv(pass, 2, 20, 24, 32, 5, 5),
          same_conv(pass, 3, 17, 64, 48, 1, 7), same_conv(pass, 2, 18, 290, 24),
          same_conv(pass, 2, 8, 270, 280)}) {
      conv.relu = pass == kernels::ConvPass::forward;
      conv.accumulate = pass != kernels::ConvPass::filter_grad;
      CHECK(check_against_portable(ProductCase(conv, true), winograd_error) == Paths{"winograd"});
    }
  }
}

TEST_CASE("a kept filter is transformed and judged once" * doctest::test_suite("full size")) {
  for (const kernels::ConvPass pass : {kernels::ConvPass::forward, kernels::ConvPass::input_grad}) {
    kernels::Conv grouped = same_conv(pass, 2, 18, 64, 64);
    grouped.groups = 2;
    kernels::Conv strided = same_conv(pass, 2, 1, 48, 48);
    for (const int axis : {1, 2}) strided.window.axes[axis] = window_axis(24, 6, 2, 1, 2, 2);
    for (kernels::Conv conv :
         {same_conv(pass, 2, 24, 32, 48), same_conv(pass, 1, 12, 272, 80), grouped, strided}) {
      kernels::KeptForms kept(int64_t{1} << 24);
      conv.kept = &kept;
      conv.relu = pass == kernels::ConvPass::forward;
      conv.accumulate = true;
      const ProductCase product(conv, true);
      INFO(product.description());
      const Tensor exact = product.exact();
      for_each_vector_target([&] {
        const ProductResult first = product.run();
        CHECK(first.path == "winograd");
        CHECK(relative_error(first.values, exact) <= winograd_error);
        // A scan would reject these weights, and a transform would spread them. No pixel drowns.
        ProductCase spoilt(conv, true);
        std::fill_n(static_cast<float*>(detail::TensorAccess::writable(spoilt.b)), spoilt.b.numel(),
                    NAN);
        ProductResult again;
        with_threads(3, [&] { again = spoilt.run(); });
        CHECK(again.path == "winograd");
        CHECK(has_same_bits(again.values, first.values));
      });
    }
  }
}

TEST_CASE("a thread that works alone may take Winograd's algorithm too") {
  const cpu::WorkingAlone alone;
  for (const kernels::ConvPass pass : conv_passes) {
    for (kernels::Conv conv : {same_conv(pass, 6, 13, 16, 32), same_conv(pass, 13, 6, 32, 32)}) {
      kernels::KeptForms kept(int64_t{1} << 20);
      if (pass != kernels::ConvPass::filter_grad) conv.kept = &kept;
      CHECK(check_against_portable(ProductCase(conv, true), winograd_error) == Paths{"winograd"});
    }
  }
}

// With --success, this prints the figures of docs/winograd.md.
TEST_CASE("the error of typical layers" * doctest::test_suite("full size")) {
  for (const kernels::ConvPass pass : conv_passes) {
    for (const kernels::Conv& conv :
         {same_conv(pass, 8, 14, 32, 64), same_conv(pass, 8, 35, 64, 96),
          same_conv(pass, 8, 8, 448, 384), same_conv(pass, 8, 35, 48, 64, 5, 5),
          same_conv(pass, 8, 17, 128, 192, 1, 7)}) {
      const ProductCase product(conv);
      INFO(product.description());
      const Tensor exact = product.run(DType::f64).values;
      CHECK(relative_error(product.run().values, exact) <= winograd_error);
      const detail::ScopedValue no_winograd(kernels::settings().winograd, false);
      CHECK(relative_error(product.run().values, exact) <= 2e-6);
    }
  }
}

TEST_CASE("Winograd's algorithm is left out when off, for tiny convolutions and in f64") {
  for (const kernels::ConvPass pass : conv_passes) {
    const ProductCase large(same_conv(pass, 4, 24, 32, 32));
    CHECK(large.run().path == "winograd");
    CHECK(large.run(DType::f64).path == "direct");
    CHECK(ProductCase(same_conv(pass, 1, 12, 16, 16)).run().path == "direct");
    const detail::ScopedValue restore(kernels::settings().winograd, true);
    enable_winograd(false);
    CHECK(large.run().path == "direct");
  }
}

}  // namespace spool::testing
