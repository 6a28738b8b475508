#include <spool/spool.h>

#include <cmath>
#include <csignal>

#include "core/tensor_access.h"
#include "devices/cpu/bf16/words.h"
#include "devices/cpu/conv/padded.h"
#include "tests/devices/cpu/bf16/bf16_twin.h"
#include "tests/devices/cpu/product_cases.h"

namespace spool::testing {
namespace {

constexpr Precision bf16 = Precision::bf16;
constexpr float rounds_to_infinity = 0x1.FFp127F;

Tensor rounded_to_bf16(const Tensor& x) { return cast(cast(x, DType::bf16), x.dtype()); }

template <class Kernel>
ProductCase bf16_case(Kernel kernel, bool has_bias = false) {
  kernel.precision = bf16;
  return ProductCase(kernel, has_bias);
}

/// Compares with the f64 product of the operands, rounded if the path says so. An unrounded product
/// would miss by many times the tolerance.
Paths check_against_rounded(const ProductCase& product) {
  INFO(product.description());
  ProductCase rounded = product;
  rounded.a = rounded_to_bf16(product.a);
  rounded.b = rounded_to_bf16(product.b);
  const Tensor of_rounded = rounded.exact();
  Paths paths;
  for_each_bf16_kernel([&] {
    const auto [path, values] = product.run();
    const Tensor exact = path.ends_with("_bf16") ? of_rounded : product.exact();
    CHECK(is_close(cast(values, DType::f64), exact, {1e-5, 5e-5}));
    paths.insert(path);
  });
  return paths;
}

kernels::Conv random_bf16_conv(Dice& dice, kernels::ConvPass pass) {
  kernels::Conv conv = {};
  conv.pass = pass;
  conv.window.batch = dice.one_of({1, 2, 2, 3});
  const int64_t rank = dice.between(1, 3);
  for (int64_t axis = 3 - rank; axis < 3; ++axis) {
    const int64_t size = dice.between(1, rank == 3 ? 2 : 3);
    const int64_t dilation = dice.one_of({1, 1, 2});
    conv.window.axes[axis] =
        window_axis((size - 1) * dilation + dice.between(1, 12 / rank / rank + 1), size,
                    dice.between(1, 3), dilation, dice.between(0, 1), dice.between(0, 1));
  }
  conv.groups = dice.one_of({1, 1, 2, 3});
  conv.in_channels = conv.groups * dice.one_of({1, 3, 8, 17, 32, 33});
  conv.out_channels = conv.groups * dice.one_of({1, 5, 16, 32, 35});
  conv.relu = pass == kernels::ConvPass::forward && dice.flip();
  conv.accumulate = dice.flip();
  return conv;
}

void plant(const Tensor& x, int64_t index, float value) {
  static_cast<float*>(detail::TensorAccess::writable(x))[index] = value;
}

/// The paths of the products among `paths`.
Paths product_paths(Action action) {
  const kernels::PathLog log;
  action();
  Paths paths;
  for (const std::string_view path : log.paths()) {
    if (path.starts_with("tiles") || path.starts_with("direct")) paths.emplace(path);
  }
  return paths;
}

}  // namespace

TEST_CASE("bf16 matmul is the product of the rounded operands") {
  Dice dice(1);
  Paths paths;
  for (int round = 0; round < 60; ++round) {
    kernels::Matmul matmul =
        plain_matmul(dice.between(1, 20), dice.one_of({1, 2, 7, 17, 32, 51}),
                     dice.one_of({1, 5, 16, 31, 48, 70}), dice.flip(), dice.flip());
    matmul.batch = dice.between(1, 2);
    matmul.a.batch_stride = dice.flip() ? matmul.m * matmul.k : 0;
    matmul.b.batch_stride = dice.flip() ? matmul.k * matmul.n : 0;
    matmul.relu = dice.one_in(3);
    paths.merge(check_against_rounded(bf16_case(matmul, dice.flip())));
  }
  paths.erase("dots");
  CHECK(paths == Paths{"tiles_bf16"});
}

TEST_CASE("bf16 matmul holds across blocks and chunks") {
  const std::vector<std::array<int64_t, 3>> shapes = {
      {1500, 9, 7}, {5, 1101, 19}, {5, 5, 1100}, {201, 531, 70}};
  for (const auto& [m, k, n] : shapes) {
    for (const int transposed : {0, 1, 2, 3}) {
      kernels::Matmul matmul = plain_matmul(m, k, n, transposed & 1, transposed & 2);
      matmul.relu = true;
      CHECK(check_against_rounded(bf16_case(matmul, true)) == Paths{"tiles_bf16"});
    }
  }
}

TEST_CASE("bf16 convolution is that of the rounded operands") {
  Dice dice(2);
  for (const kernels::ConvPass pass : conv_passes) {
    Paths paths;
    for (int round = 0; round < 30; ++round) {
      ProductCase product = bf16_case(random_bf16_conv(dice, pass), dice.flip());
      product.keeps_forms = round % 2 == 0;
      paths.merge(check_against_rounded(product));
    }
    // Several blocks of pixels, and of taps and channels.
    kernels::Conv large = same_conv(pass, 2, 13, 61, 17);
    large.window.axes[1] = window_axis(25, 3, 2, 1, 1, 1);
    CHECK(check_against_rounded(bf16_case(large)) == Paths{"direct_bf16"});
    CHECK(paths.contains("direct_bf16"));
    CHECK_FALSE(paths.contains("direct"));
  }
}

TEST_CASE("images that are rounded beforehand give the same results") {
  Dice dice(3);
  for (const kernels::ConvPass pass : conv_passes) {
    std::vector<kernels::Conv> convs;
    for (const int64_t stride : {1, 2}) {
      for (const int64_t groups : {1, 2}) {
        // Whole squares of channels or images are read in place, and others are copied.
        for (const auto& [batch, channels] : {std::pair{2, 32}, {4, 6}, {32, 3}, {64, 2}}) {
          kernels::Conv conv = same_conv(pass, batch, 3, groups * channels, groups * channels);
          conv.groups = groups;
          conv.window.axes[2] = window_axis(batch < 32 ? 19 : 2, 5, stride, 1, 2, 2);
          conv.accumulate = dice.flip();
          convs.push_back(conv);
        }
      }
    }
    // Several blocks of the sum, and of its rows.
    convs.push_back(same_conv(pass, 2, 2, 128, 128));
    convs.push_back(same_conv(pass, 32, 6, 32, 2));
    convs.push_back(same_conv(pass, 32, 6, 2, 32));
    for (const kernels::Conv& conv : convs) {
      ProductCase product = bf16_case(conv, dice.flip());
      // Squares cover rows that are not theirs, and must keep them apart.
      if (dice.flip()) plant(product.a, dice.between(0, product.a.numel() - 1), NAN);
      if (dice.one_in(4)) plant(product.b, dice.between(0, product.b.numel() - 1), HUGE_VALF);
      check_against_rounded(product);
    }
  }
}

TEST_CASE("images are rounded beforehand if their terms pair up, and read in place if they suit") {
  using namespace cpu::product;
  const auto interleaved = [](kernels::ConvPass pass, int64_t batch, int64_t channels,
                              int64_t side) {
    kernels::Conv conv = same_conv(pass, batch, 5, channels, 7, side, side);
    conv.precision = bf16;
    return ImageRounding::of(conv).value_or(ImageRounding{}).interleaved;
  };
  const auto is_copied = [](int64_t width, int64_t words) {
    const Contraction<float> product = {
        .count = 1,
        .columns = 64,
        .left = {nullptr, {{9, (width + 3) * words}, {width, words}}, {{words, 1}}, 0, true},
        .right = {nullptr, {{2 * words, 64}}, 1, 0},
        .result = {nullptr, {{9 * width, 64}}, 0},
        .precision = bf16};
    return choose_blocking(product, *tile_kernels<float>()).copies_words;
  };
  for_each_bf16_kernel([&] {
    const bool has_squares = bf16_kernels()->takes_squares;
    CHECK(interleaved(kernels::ConvPass::forward, 1, 6, 3) == 1);
    CHECK(interleaved(kernels::ConvPass::forward, 1, 6, 1) == 0);
    CHECK(interleaved(kernels::ConvPass::forward, 2, 5, 3) == 0);
    CHECK(interleaved(kernels::ConvPass::filter_grad, 4, 5, 3) == 2);
    CHECK(interleaved(kernels::ConvPass::filter_grad, 32, 5, 3) == (has_squares ? 32 : 2));
    CHECK_FALSE(is_copied(7, 16));
    CHECK(is_copied(7, 24) == has_squares);
    CHECK(is_copied(2, 16) == has_squares);
  });
}

TEST_CASE("a NaN or an infinity reaches the same results in bf16") {
  std::vector<ProductCase> products;
  for (const int transposed : {0, 1, 2, 3}) {
    products.push_back(bf16_case(plain_matmul(7, 9, 19, transposed & 1, transposed & 2)));
  }
  for (const kernels::ConvPass pass : conv_passes) {
    products.push_back(bf16_case(same_conv(pass, 1, 3, 17, 17)));
  }
  // Rounding by bits alone would make an infinity of this NaN.
  const auto low_nan = detail::same_bits<float>(0x7F800001U);
  for (ProductCase& product : products) {
    for (const float value : {low_nan, -HUGE_VALF, rounds_to_infinity}) {
      for (Tensor* operand : {&product.a, &product.b}) {
        // The last one lies beside the zero that completes an odd sum.
        plant(*operand, operand->numel() - 1, value);
        for (const std::string& path : check_against_rounded(product))
          CHECK(path.ends_with("_bf16"));
        plant(*operand, operand->numel() - 1, 1);
      }
    }
  }
}

TEST_CASE("a cotangent of 0 masks a NaN in bf16") {
  const Tensor clean = random_tensor({1, 2, 3, 17}, 1);
  const Tensor spoilt = clean * 1;
  plant(spoilt, 3, NAN);
  plant(spoilt, 4, rounds_to_infinity);
  const Tensor dy = random_tensor({1, 2, 3, 19}, 2);
  for (int i = 0; i < 19; ++i) plant(dy, i, 0);
  const Tensor weight = random_tensor({17, 19}, 3);
  using T = const Tensor&;
  const std::vector<Function> products = {
      [](T x, T w) { return matmul(x, w, {.precision = bf16}); },
      [](T x, T w) { return conv(x, reshape(w, {1, 1, 17, 19}), {.precision = bf16}); }};
  for_each_bf16_kernel([&] {
    for (const Function& f : products) {
      const auto weight_grad = [&](T x) { return vjp(f, {x, weight}).second(std::vector{dy})[1]; };
      CHECK(has_same_bits(weight_grad(spoilt), weight_grad(clean)));
    }
  });
}

TEST_CASE("bf16 products have the same bits on any number of threads") {
  for (const ProductCase& product :
       {bf16_case(plain_matmul(400, 64, 130)), bf16_case(plain_matmul(6, 45001, 16, true)),
        bf16_case(same_conv(kernels::ConvPass::forward, 2, 17, 32, 5)),
        bf16_case(same_conv(kernels::ConvPass::filter_grad, 32, 17, 2, 16))}) {
    for_each_bf16_kernel([&] {
      Tensor alone;
      with_threads(1, [&] { alone = product.run().values; });
      with_threads(3, [&] { CHECK(has_same_bits(product.run().values, alone)); });
    });
  }
}

TEST_CASE("every product keeps its precision through two derivatives, and f64 ignores it") {
  using T = const Tensor&;
  const Shape images = {1, 3, 3, 16};
  const Shape filter = {1, 1, 16, 16};
  const ConvOptions rounds = {.precision = bf16};
  const std::vector<std::tuple<Function, Shape, Shape>> products = {
      {[](T a, T b) { return matmul(a, b, {.precision = bf16}); }, {2, 5, 6}, {2, 6, 7}},
      {[](T x, T w) { return linear(x, w, {.precision = bf16}); }, {5, 6}, {6, 7}},
      {[&](T x, T w) { return conv(x, w, rounds); }, images, filter},
      {[](T x, T w) { return conv(x, w, {.layout = "NCW", .precision = bf16}); },
       {1, 5, 80},
       {1, 5, 6}},
      {[](T x, T w) { return conv_transpose(x, w, {.precision = bf16}); }, images, filter},
      {[&](T dy, T w) { return conv_input_grad(w, dy, images, rounds); }, images, filter},
      {[&](T x, T dy) { return conv_filter_grad(x, dy, filter, rounds); }, images, images}};
  for (const auto& product : products) {
    const auto paths_in = [&](DType dtype) {
      const auto loss = [&](T a, T b) { return sum(square(std::get<0>(product)(a, b))); };
      const auto penalty = [&](T a, T b) {
        const std::vector<Tensor> slopes = grad(loss)(std::vector{a, b});
        return sum(square(slopes[0])) + sum(square(slopes[1]));
      };
      return product_paths([&] {
        grad(penalty)(std::vector{random_tensor(std::get<1>(product), 1, dtype),
                                  random_tensor(std::get<2>(product), 2, dtype)});
      });
    };
    for_each_bf16_kernel([&] {
      for (const DType dtype : {DType::f32, DType::f64}) {
        const Paths paths = paths_in(dtype);
        REQUIRE(paths.size() == 1);
        CHECK(paths.begin()->ends_with("_bf16") == (dtype == DType::f32));
      }
    });
  }
}

TEST_CASE("a store's precision reaches its layers, and the profiler names it") {
  const Tensor x = random_tensor({1, 3, 3, 16}, 1);
  for_each_bf16_kernel([&] {
    for (const Precision precision : {Precision::f32, bf16}) {
      const ParameterStore store({.precision = precision});
      const Sequential net = {Conv(store.root() / "down", 16, 16, {.window = 1}),
                              ConvTranspose(store.root() / "up", 16, 16, {.window = 1}),
                              Linear(store.root() / "head", 16, 5)};
      const Profiler profiler;
      CHECK(product_paths([&] { net(x, Mode::eval); }) ==
            (precision == bf16 ? Paths{"direct_bf16", "tiles_bf16"} : Paths{"direct", "tiles"}));
      CHECK((to_string(profiler).find("direct_bf16") != std::string::npos) == (precision == bf16));
    }
  });
}

TEST_CASE("check_gradients holds bf16 products to f32, and says so") {
  const std::vector<Tensor> inputs = {random_tensor({5, 6}, 1), random_tensor({6, 5}, 2)};
  const auto rounds = [](const Tensor& a, const Tensor& b) {
    return matmul(a, b, {.precision = bf16});
  };
  for_each_bf16_kernel([&] {
    const GradientReport report = check_gradients(rounds, inputs, {.order = 2});
    CHECK(report.passed());
    CHECK(report.ignored_bf16);
    CHECK(to_string(report).find("bf16") != std::string::npos);
    CHECK(paths_taken([&] { rounds(inputs[0], inputs[1]); }) == "tiles_bf16");
  });
  CHECK_FALSE(check_gradients(matmul, inputs).ignored_bf16);
}

TEST_CASE("f32 runs where bf16 would be slower or is missing") {
  for_each_vector_target([] {
    const cpu::product::Bf16Kernels* kernels = cpu::product::bf16_kernels();
    const bool is_faster = kernels && kernels->costs.term < 1;
    CHECK(bf16_case(plain_matmul(256, 256, 256)).run().path ==
          (is_faster ? "tiles_bf16" : "tiles"));
    CHECK(bf16_case(plain_matmul(1, 256, 256)).run().path == "tiles");
    const kernels::Conv conv = same_conv(kernels::ConvPass::forward, 4, 16, 64, 64);
    const ProductResult asked = bf16_case(conv).run();
    if (kernels && kernels->takes_squares) {
      CHECK(asked.path == "direct_bf16");
    } else {
      CHECK(asked.path == "winograd");
      CHECK(has_same_bits(asked.values, ProductCase(conv).run().values));
    }
  });
}

// Linux answers once for a whole process, so this has one of its own.
TEST_CASE("bf16 carries on without AMX if Linux refuses it" * doctest::skip()) {
  // AMX's registers would not fit on this stack for signals.
  static std::array<char, 8192> memory;
  const stack_t stack = {.ss_sp = memory.data(), .ss_flags = 0, .ss_size = memory.size()};
  REQUIRE(sigaltstack(&stack, nullptr) == 0);
  const cpu::product::Bf16Kernels* kernels = cpu::product::bf16_kernels();
  CHECK_FALSE((kernels && kernels->takes_squares));
  const ProductCase product = bf16_case(plain_matmul(128, 128, 128));
  CHECK(relative_error(product.run().values, product.exact()) < 1.0 / 128);
}

}  // namespace spool::testing
