// Spool's own products on a GPU. Small whole numbers add up exactly in any order and in TF32, so
// most of these checks have no tolerance.
#include <cmath>
#include <map>

#include "devices/cuda/kernels/product/conv_matrices.h"
#include "devices/cuda/kernels/product/product_plan.h"
#include "tests/devices/cuda/compare.h"
#include "tests/devices/cuda/conv_cases.h"
#include "tests/support/dice.h"

namespace spool::testing {
namespace {

Tensor whole_numbers(const Shape& shape, uint64_t seed) {
  return cast(random_tensor(shape, seed, DType::i32, -3, 4), DType::f32);
}

ConvCase random_conv(Dice& dice) {
  const auto channels = [&] { return dice.one_of({1, 3, 4, 8, 12, 20, 33, 36, 68}); };
  const auto pair = [&](int64_t low, int64_t high) {
    return Ints{dice.between(low, high), dice.between(low, high)};
  };
  const Shape x{dice.between(1, 3), dice.between(7, 10), dice.between(7, 10), channels()};
  const Ints window = pair(1, 3);
  const Ints before = pair(0, 3);
  const Ints after = pair(0, 3);
  const bool is_depthwise = dice.one_in(4);
  return {x,
          {window[0], window[1], is_depthwise ? 1 : x[3], is_depthwise ? x[3] : channels()},
          {.strides = dice.flip() ? Ints(1) : pair(1, 3),
           .dilations = dice.flip() ? Ints(1) : pair(1, 3),
           .padding = {{before[0], after[0]}, {before[1], after[1]}},
           .groups = is_depthwise ? x[3] : 1,
           .precision = dice.one_in(4) ? Precision::bf16 : Precision::f32}};
}

/// The three passes, each from x, the filter and dy.
std::vector<Function> passes_of(const ConvCase& one) {
  using T = const Tensor&;
  return {
      [=](T x, T filter, T /*dy*/) { return conv(x, filter, one.options); },
      [=](T /*x*/, T filter, T dy) { return conv_input_grad(filter, dy, one.x, one.options); },
      [=](T x, T /*filter*/, T dy) { return conv_filter_grad(x, dy, one.filter, one.options); }};
}

Shape output_of(const ConvCase& one) {
  return conv(zeros(one.x), zeros(one.filter), one.options).shape();
}

Tensor run_on_gpu(const Function& f, Tensors inputs) {
  for (Tensor& x : inputs) x = on_gpu(x);
  return f(inputs).front();
}

Tensor run_in_f64(const Function& f, Tensors inputs) {
  for (Tensor& x : inputs) x = cast(x, DType::f64);
  return cast(f(inputs).front(), DType::f32);
}

TEST_CASE("random convolutions and their gradients are exact on whole numbers" *
          doctest::test_suite("shared memory")) {
  Dice dice(18);
  for (int round = 0; round < 80; ++round) {
    const ConvCase one = random_conv(dice);
    INFO("round ", round, ": ", one.x, " with ", one.filter);
    const Tensors inputs = {whole_numbers(one.x, 1), whole_numbers(one.filter, 2),
                            whole_numbers(output_of(one), 3)};
    for (const Function& pass : passes_of(one)) {
      CHECK(is_close(run_on_gpu(pass, inputs), run_in_f64(pass, inputs), exactly));
    }
  }
}

TEST_CASE("each tile is chosen for some product, and is exact in each pass" *
          doctest::test_suite("shared memory")) {
  // The least work for each, in sizes that leave every tile and step part full.
  std::map<std::size_t, Shape> products;
  for (const int64_t rows : {36, 132, 516, 2052, 4100, 8196, 12292, 16388, 32772, 65540}) {
    for (const int64_t columns : {3, 12, 28, 31, 60, 63, 124, 252}) {
      for (const int64_t terms : {12, 68, 164, 292}) {
        const Shape size{rows, columns, terms};
        const auto plan = cuda::plan_product(rows, columns, terms, columns % 4 == 0 ? 4 : 1);
        Shape& least = products.try_emplace(plan.choice, size).first->second;
        // More than one step comes first.
        if (std::pair{terms < 64, size.numel()} < std::pair{least[2] < 64, least.numel()})
          least = size;
      }
    }
  }
  CHECK(products.size() == cuda::tile_choices.size());
  for (const auto& found : products) {
    const Shape& size = found.second;
    // Which of the three are each pass's pixels, inputs and outputs.
    constexpr int roles[3][3] = {{0, 2, 1}, {0, 1, 2}, {2, 0, 1}};
    for (int pass = 0; pass < 3; ++pass) {
      INFO("tile ", found.first, " in pass ", pass, " of ", size);
      const auto extent = [&](int role) { return size[roles[pass][role]]; };
      const ConvCase one{{extent(0), 1, 1, extent(1)}, {1, 1, extent(1), extent(2)}, {}};
      const Tensors inputs = {whole_numbers(one.x, 1), whole_numbers(one.filter, 2),
                              whole_numbers({extent(0), 1, 1, extent(2)}, 3)};
      const Function f = passes_of(one)[pass];
      CHECK(is_close(run_on_gpu(f, inputs), run_in_f64(f, inputs), exactly));
    }
  }
}

TEST_CASE("a product whose operand is aligned to its element only is still exact") {
  const auto shifted = [](const Tensor& x) {
    const Tensor padded = concat({zeros({1}, {.device = x.device()}), flatten(x)}, 0);
    return reshape(slice(padded, 1, x.numel() + 1), x.shape());
  };
  for (const int64_t groups : {1, 8}) {
    const ConvCase one{{2, 5, 6, 8}, {3, 2, 8 / groups, 8}, {.groups = groups}};
    const Tensors inputs = {whole_numbers(one.x, 1), whole_numbers(one.filter, 2),
                            whole_numbers(output_of(one), 3)};
    for (const Function& pass : passes_of(one)) {
      for (std::size_t which = 0; which < inputs.size(); ++which) {
        const Function f = [&](const Tensors& given) {
          Tensors all = given;
          all[which] = shifted(all[which]);
          return pass(all);
        };
        CHECK(is_close(run_on_gpu(f, inputs), run_in_f64(pass, inputs), exactly));
      }
    }
  }
}

TEST_CASE("a convolution whose offsets would pass 32 bits is left to others") {
  const auto suits = [](int64_t batch, int64_t padding) {
    const kernels::WindowAxis axis{.input = 100, .output = 100, .pad_before = padding};
    return cuda::suits_matrices({kernels::ConvPass::forward,
                                 DType::f32,
                                 {batch, {{{}, axis, axis}}},
                                 64,
                                 64,
                                 1,
                                 nullptr,
                                 nullptr,
                                 nullptr});
  };
  CHECK(suits(1000, 0));
  CHECK_FALSE(suits(2000, 0));
  CHECK_FALSE(suits(1, 5000));
}

TEST_CASE("a cotangent of 0 masks an infinity in a small matrix product") {
  const Tensor a =
      slice_update(whole_numbers({5, 8}, 1), tensor<float>({INFINITY}, {1, 1}), {2, 3});
  const Function f = [](const Tensor& left, const Tensor& right) {
    return slice(matmul(left, right), 0, 2);
  };
  CHECK(gpu_matches_cpu(f, {a, whole_numbers({8, 12}, 2)}, {1e-5, 1e-5}));
}

TEST_CASE("a sum over many pixels keeps f32's accuracy, and repeats") {
  const std::vector<ConvCase> cases = {
      {{29, 11, 6, 8}, {3, 2, 8, 12}, {}},
      {{47, 9, 7, 3}, {4, 2, 3, 8}, {.strides = {2, 3}, .padding = {{2, 4}, {3, 1}}}},
      {{31, 9, 2, 4}, {2, 3, 4, 8}, {.dilations = {2, 5}, .padding = Padding::same}},
      {{23, 9, 7, 8}, {2, 4, 1, 8}, {.padding = 1, .groups = 8}},
      {{257, 7, 8}, {3, 8, 4}, {.strides = 2, .layout = "NWC"}},
      {{53, 5, 2, 36}, {3, 2, 36, 60}, {.padding = {1, 0}}}};
  for (const ConvCase& one : cases) {
    INFO(one.x, " with ", one.filter);
    const Tensors inputs = {random_tensor(one.x, 1), zeros(one.filter),
                            random_tensor(output_of(one), 2)};
    const Function gradient = passes_of(one).back();
    CHECK(is_close(run_on_gpu(gradient, inputs), run_in_f64(gradient, inputs), {1e-6, 1e-5}));
    CHECK(has_same_bits(run_on_gpu(gradient, inputs), run_on_gpu(gradient, inputs)));
  }
}

TEST_CASE("infinities and NaNs land where the CPU puts them, through padding, relu and masks") {
  const detail::ScopedValue exact_reference(kernels::settings().winograd, false);
  Dice dice(19);
  const auto spoiled = [&](const Shape& shape, uint64_t seed) {
    const Tensor odd = tensor<float>({dice.one_in(3) ? NAN : dice.flip() ? INFINITY : -INFINITY});
    const Tensor flat = flatten(whole_numbers(shape, seed));
    return reshape(dice.flip() ? flat : slice_update(flat, odd, dice.between(0, flat.numel() - 1)),
                   shape);
  };
  for (int round = 0; round < 24; ++round) {
    const ConvCase one = random_conv(dice);
    INFO("round ", round, ": ", one.x, " with ", one.filter);
    const Tensor cotangent = whole_numbers(output_of(one), 4);
    // The second convolution's gradient is added to the first's.
    const Function gradients = [&](const Tensors& inputs) {
      const auto twice = [&](const Tensor& x, const Tensor& filter, const Tensor& bias) {
        ConvOptions fused = one.options;
        fused.bias = bias;
        fused.activation = Activation::relu;
        return conv(x, filter, fused) + conv(x, filter, one.options);
      };
      auto [y, results] = value_and_grad(twice, to(cotangent, inputs[0].device()))(inputs);
      results.push_back(y);
      return results;
    };
    const Tensors inputs = {spoiled(one.x, 1), spoiled(one.filter, 2), spoiled(one.filter[3], 3)};
    const Tensors expected = gradients(inputs);
    const Tensors actual = gradients({on_gpu(inputs[0]), on_gpu(inputs[1]), on_gpu(inputs[2])});
    for (std::size_t i = 0; i < expected.size(); ++i)
      CHECK(is_close(actual[i], expected[i], exactly));
  }
}

}  // namespace
}  // namespace spool::testing
