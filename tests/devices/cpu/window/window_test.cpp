// The tuned pools and depthwise convolution.
#include <spool/arrange.h>
#include <spool/conv.h>
#include <spool/pool.h>

#include <cmath>
#include <limits>

#include "devices/cpu/parallel.h"
#include "tests/devices/cpu/stream_check.h"

namespace spool::testing {
namespace {

struct RandomWindow {
  Shape input;
  PoolOptions options;

  explicit RandomWindow(Dice& dice) {
    const int64_t rank = dice.one_of({1, 2, 2, 2, 3});
    Ints dims = {dice.between(1, 2)};
    Margins margins;
    options.layout = rank == 1 ? "NWC" : rank == 2 ? "NHWC" : "NDHWC";
    options.dilations = {};
    for (int axis = 0; axis < rank; ++axis) {
      const int64_t size = dice.one_of({1, 2, 3, 3, 3, rank == 3 ? 2 : 5});
      const int64_t dilation = dice.one_of({1, 1, 1, 2});
      options.window.push_back(size);
      options.strides.push_back(dice.one_of({1, 1, 2, 2, 3}));
      options.dilations.push_back(dilation);
      margins.push_back({dice.between(0, size / 2), dice.between(0, size / 2)});
      dims.push_back((size - 1) * dilation + dice.between(1, axis == rank - 1 ? 21 : 4));
    }
    options.padding = margins;
    dims.push_back(dice.one_of({1, 2, 3, 4, 5, 8, 12, 16, 17, 24, 32, 40, 64, 67}));
    input = dims;
  }

  std::string text() const {
    return to_string(input) + " window " + to_string(options.window) + " strides " +
           to_string(options.strides) + " dilations " + to_string(options.dilations) + " padding " +
           to_string(options.padding.margins());
  }
};

Function max_pool_with(const PoolOptions& options) {
  return [options](const Tensor& x) { return max_pool(x, options); };
}

Function avg_pool_with(const PoolOptions& options) {
  return [options](const Tensor& x) { return avg_pool(x, options); };
}

Function depthwise_with(const PoolOptions& window, Activation activation) {
  return [=](const Tensor& x, const Tensor& filter, const Tensor& bias) {
    return conv(x, filter,
                {.strides = window.strides,
                 .dilations = window.dilations,
                 .padding = window.padding,
                 .layout = window.layout,
                 .groups = x.dim(-1) / filter.dim(-2),
                 .bias = bias,
                 .activation = activation});
  };
}

std::vector<Tensor> depthwise_inputs(const Shape& input, Ints window, DType dtype) {
  window.push_back(1);
  window.push_back(input[-1]);
  return {tensor_of_ties(input, 1, dtype), tensor_of_ties(window, 2, dtype),
          tensor_of_ties(input[-1], 3, dtype)};
}

TEST_CASE("tuned max pools equal the portable ones on random windows") {
  Dice dice(1);
  for (int round = 0; round < 150; ++round) {
    RandomWindow window(dice);
    window.options.nans = dice.flip() ? Nans::skip : Nans::propagate;
    if (dice.flip()) window.options.rounding = Rounding::ceil;
    const DType dtype = round % 3 == 0 ? DType::f64 : DType::f32;
    INFO(window.text());
    check_against_portable(max_pool_with(window.options),
                           {tensor_of_ties(window.input, round, dtype)}, "stencil", exactly);
  }
}

TEST_CASE("the gradient of a max pool whose windows overlap much is scattered") {
  const Tensor x = tensor_of_ties({2, 17, 15, 37}, 1);
  for (const int64_t size : {7, 13, 17}) {
    const Function pool = max_pool_with({.window = size, .strides = 1, .padding = Padding::same});
    CHECK(paths_taken([&] { values_and_gradients(pool, {x}); }) == "stencil scatter");
    check_against_portable(pool, {x}, "stencil", exactly);
    check_bits_across_threads(pool, {x});
  }
}

TEST_CASE("tuned max pools take windows of thousands of elements") {
  const Tensor x = floor(random_tensor({2, 45, 90, 11}, 1, DType::f32, 0, 900));
  check_against_portable(max_pool_with({.window = 44}), {x}, "stencil", exactly);
}

TEST_CASE("tuned max pools keep the rules for NaN and infinity in 1 to 17 channels") {
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  constexpr float inf = std::numeric_limits<float>::infinity();
  const std::vector<float> kinds = {nan, nan, -inf, -inf, inf, -0.0F, 0, 1};
  Dice dice(2);
  for (int64_t channels = 1; channels <= 17; ++channels) {
    const Shape shape = {1, 4, 19, channels};
    std::vector<float> values(shape.numel());
    for (float& value : values) value = kinds[dice.between(0, std::ssize(kinds) - 1)];
    for (const Nans nans : {Nans::skip, Nans::propagate}) {
      for (const int64_t size : {2, 3}) {
        INFO(channels, " channels, window ", size);
        const PoolOptions options = {
            .window = size, .strides = 4 - size, .padding = Padding::same, .nans = nans};
        check_against_portable(max_pool_with(options), {tensor(values, shape)}, "stencil", exactly);
      }
    }
  }
}

TEST_CASE("a tuned max pool finds a lone NaN anywhere in long rows") {
  const Shape shape = {2, 70, 150, 3};
  const Tensor x = tensor_of_ties(shape, 1);
  for (const int64_t place : {int64_t{0}, int64_t{30001}, shape.numel() - 1}) {
    const Tensor spoilt = where(equal(reshape(arange(shape.numel()), shape), place), NAN, x);
    for (const Nans nans : {Nans::skip, Nans::propagate}) {
      check_against_portable(max_pool_with({.window = 2, .strides = 1, .nans = nans}), {spoilt},
                             "stencil", exactly);
    }
  }
}

TEST_CASE("pools that differ in one setting do not share their tables") {
  const Tensor x = random_tensor({1, 7, 7, 48}, 1);
  for (const bool count_padding : {false, true, false}) {
    for (const int64_t stride : {1, 2}) {
      const PoolOptions options = {
          .window = 3, .strides = stride, .padding = Padding::same, .count_padding = count_padding};
      check_against_portable(avg_pool_with(options), {x}, "stencil", default_tolerance(DType::f32));
    }
  }
}

TEST_CASE("tuned average pools match the portable ones on random windows") {
  Dice dice(3);
  for (int round = 0; round < 120; ++round) {
    RandomWindow window(dice);
    window.options.count_padding = dice.flip();
    if (dice.flip()) window.options.rounding = Rounding::ceil;
    const DType dtype = round % 3 == 0 ? DType::f64 : DType::f32;
    INFO(window.text());
    check_against_portable(avg_pool_with(window.options),
                           {random_tensor(window.input, round, dtype)}, "stencil",
                           default_tolerance(dtype));
  }
}

TEST_CASE("a thread that works alone gets the same bits from its pools") {
  Dice dice(9);
  for (int round = 0; round < 100; ++round) {
    RandomWindow window(dice);
    window.options.nans = dice.flip() ? Nans::skip : Nans::propagate;
    INFO(window.text());
    const Tensor values = random_tensor(window.input, round, dice.flip() ? DType::f32 : DType::f64);
    const bool averages = round % 2 == 0;
    const Function pool = (averages ? avg_pool_with : max_pool_with)(window.options);
    const Tensor x = round % 4 == 1 ? where(values < -0.9, NAN, values) : values;
    const std::vector<Tensor> expected = values_and_gradients(pool, {x});
    const cpu::WorkingAlone alone;
    const std::vector<Tensor> actual = values_and_gradients(pool, {x});
    CHECK(has_same_bits(actual[0], expected[0]));
    CHECK(has_same_bits(actual[1], expected[1]));
  }
}

TEST_CASE("a tuned average over whole images is a reduction") {
  for (const int64_t side : {7, 40}) {
    check_against_portable(avg_pool_with({.window = side}), {random_tensor({2, side, side, 5}, 1)},
                           "simd", default_tolerance(DType::f32));
  }
}

TEST_CASE("tuned depthwise convolutions equal the portable ones on random windows") {
  Dice dice(9);
  for (int round = 0; round < 100; ++round) {
    const RandomWindow window(dice);
    if (window.input[-1] == 1) continue;
    const Function convolve =
        depthwise_with(window.options, dice.flip() ? Activation::relu : Activation::none);
    const DType dtype = round % 3 == 0 ? DType::f64 : DType::f32;
    const std::vector<Tensor> inputs = depthwise_inputs(window.input, window.options.window, dtype);
    INFO(window.text());
    check_against_portable(convolve, inputs, "depthwise", rounding_of_sums(dtype));
    // With two uses of the input, the second gradient is added to the first in place.
    const auto twice = [&](const std::vector<Tensor>& t) {
      return concat({convolve(t).front(), convolve(t).front()}, 0);
    };
    if (round % 8 == 0) {
      check_against_portable(twice, inputs, "depthwise depthwise rows rows",
                             rounding_of_sums(dtype));
    }
  }
}

TEST_CASE("narrow groups and channel multipliers equal the portable ones on random windows") {
  Dice dice(10);
  for (int round = 0; round < 90; ++round) {
    const RandomWindow window(dice);
    const int64_t groups = dice.one_of({2, 3, 5, 9, 17});
    const int64_t inputs = dice.one_of({1, 1, 2, 4, 8});
    const int64_t outputs = inputs == 1 ? dice.between(2, 5) : inputs;
    const DType dtype = round % 3 == 0 ? DType::f64 : DType::f32;
    Ints images = window.input;
    images[images.size() - 1] = groups * inputs;
    Ints filter = window.options.window;
    filter.push_back(inputs);
    filter.push_back(groups * outputs);
    const Function convolve = depthwise_with(window.options, Activation::relu);
    // The second use's gradient is added to the first's in place.
    const auto twice = [&](const std::vector<Tensor>& t) {
      return concat({convolve(t).front(), convolve(t).front()}, 0);
    };
    const std::vector<Tensor> operands = {tensor_of_ties(images, 1, dtype),
                                          tensor_of_ties(filter, 2, dtype),
                                          tensor_of_ties(groups * outputs, 3, dtype)};
    INFO(window.text(), ", filter ", to_string(filter));
    const bool fits_any_vector = outputs == 2 && dtype == DType::f32;
    check_against_portable(convolve, operands, fits_any_vector ? "depthwise" : "",
                           rounding_of_sums(dtype));
    if (round % 4 == 0) check_against_portable(twice, operands, "", rounding_of_sums(dtype));
  }
}

TEST_CASE("a NaN stays in its own narrow group") {
  const Tensor x =
      slice_update(ones({1, 3, 3, 32}), full({1, 1, 1, 1}, std::nan("")), {0, 1, 1, 5});
  const Tensor y = conv(x, ones({3, 3, 4, 32}), {.groups = 8});
  const std::vector<float> values = y.to_vector<float>();
  for (int c = 0; c < 32; ++c) CHECK((c / 4 == 1 ? std::isnan(values[c]) : values[c] == 36));
}

TEST_CASE("tuned window kernels are repeatable on any number of threads") {
  const Shape shape = {2, 23, 29, 24};
  const PoolOptions window = {.window = {3, 3}, .strides = 1, .padding = Padding::same};
  check_bits_across_threads(max_pool_with(window), {random_tensor(shape, 1)});
  check_bits_across_threads(avg_pool_with(window), {random_tensor(shape, 2)});
  check_bits_across_threads(
      depthwise_with(window, Activation::relu),
      {random_tensor(shape, 3), random_tensor({3, 3, 1, 24}, 4), random_tensor(24, 5)});
  check_bits_across_threads(
      depthwise_with(window, Activation::relu),
      {random_tensor(shape, 3), random_tensor({3, 3, 2, 24}, 4), random_tensor(24, 5)});
}

TEST_CASE("Inception's max pools agree exactly with the portable ones" *
          doctest::test_suite("full size")) {
  const PoolOptions reducing = {.window = 3, .strides = 2};
  const PoolOptions same = {.window = 3, .strides = 1, .padding = Padding::same};
  const std::vector<std::pair<Shape, PoolOptions>> pools = {{{32, 71, 71, 192}, reducing},
                                                            {{32, 35, 35, 288}, reducing},
                                                            {{32, 17, 17, 1248}, reducing},
                                                            {{32, 8, 8, 2048}, same}};
  for (const auto& [shape, options] : pools) {
    INFO(to_string(shape));
    const Function pool = max_pool_with(options);
    const Tensor x = tensor_of_ties(shape, 5);
    std::vector<Tensor> expected;
    with_portable_kernels([&] { expected = values_and_gradients(pool, {x}); });
    std::vector<Tensor> actual;
    CHECK(paths_taken([&] { actual = values_and_gradients(pool, {x}); }) == "stencil stencil");
    CHECK(has_same_bits(actual[0], expected[0]));
    CHECK(has_same_bits(actual[1], expected[1]));
  }
}

}  // namespace
}  // namespace spool::testing
