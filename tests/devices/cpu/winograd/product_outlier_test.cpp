// A NaN, an infinity or an outlier changes only the results of a convolution that it is a term of.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "core/tensor_access.h"
#include "tests/devices/cpu/product_cases.h"
#include "tests/support/kernel_choice.h"

namespace spool::testing {
namespace {

using kernels::ConvPass;

std::span<float> floats_of(Tensor& tensor) {
  return {static_cast<float*>(detail::TensorAccess::writable(tensor)),
          static_cast<size_t>(tensor.numel())};
}

/// NaNs and infinities must be the same. The results that `reached` has as 0 must lie within 1e-3
/// of their root mean square, and the others within 1e-3 of the largest.
Outcome keeps_outliers_in_place(const Tensor& actual, const Tensor& exact,
                                const std::vector<char>& reached) {
  const std::vector<float> values = actual.to_vector<float>();
  const std::vector<double> expected = exact.to_vector<double>();
  double squares = 0;
  double missed = 0;
  double largest = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (!std::isfinite(expected[i])) continue;
    largest = std::fmax(largest, std::fabs(expected[i]));
    if (reached[i] || expected[i] == 0) continue;
    squares += expected[i] * expected[i];
    ++missed;
  }
  const double size = missed > 0 ? std::sqrt(squares / missed) : 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double error = std::fabs(values[i] - expected[i]);
    if (values[i] == expected[i] || (std::isnan(values[i]) && std::isnan(expected[i]))) continue;
    if (error <= 1e-3 * (reached[i] ? largest : size)) continue;
    return {fmt::format("element {} is {}, not {}, among values of size {}", i, values[i],
                        expected[i], size)};
  }
  return {};
}

/// A convolution in one of whose operands some elements are markers.
class MarkedConv {
 public:
  MarkedConv(const kernels::Conv& conv, bool marks_a, bool has_bias = false)
      : product(conv, has_bias), marks_(without_epilogue(conv)), marks_a_(marks_a) {
    std::ranges::fill(floats_of(marks_a ? marks_.a : marks_.b), 0.0F);
  }

  std::span<float> marked() { return floats_of(marks_a_ ? product.a : product.b); }
  std::span<float> other() { return floats_of(marks_a_ ? product.b : product.a); }

  template <class Predicate>
  void mark(float marker, const Predicate& is_marked) {
    const std::span<float> values = marked();
    const std::span<float> marks = floats_of(marks_a_ ? marks_.a : marks_.b);
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      if (!is_marked(i)) continue;
      values[i] = marker;
      marks[i] = 1;
    }
  }

  /// Compares with direct convolution in f64, and returns the paths taken.
  Paths check() {
    INFO(product.description());
    std::ranges::copy(other(), floats_of(marks_a_ ? marks_.b : marks_.a).begin());
    std::vector<char> reached;
    for (const double term : marks_.run(DType::f64).values.to_vector<double>())
      reached.push_back(term != 0);
    const Tensor exact = product.run(DType::f64).values;
    Paths paths;
    for_each_vector_target([&] {
      const ProductResult result = product.run();
      CHECK(keeps_outliers_in_place(result.values, exact, reached));
      paths.insert(result.path);
    });
    return paths;
  }

  ProductCase product;

 private:
  static kernels::Conv without_epilogue(kernels::Conv conv) {
    conv.relu = conv.accumulate = false;
    return conv;
  }

  ProductCase marks_;  ///< Has 1 for a marker and 0 for the rest, so its result shows their reach.
  bool marks_a_;
};

/// Large enough for Winograd's algorithm, by each of its routes.
kernels::Conv random_large_conv(Dice& dice, ConvPass pass) {
  kernels::Conv conv = same_conv(pass, 2, dice.between(20, 23), 32, dice.one_of({32, 35, 48}));
  auto& axes = conv.window.axes;
  switch (dice.between(0, 7)) {
    case 0: conv = same_conv(pass, 2, 16, 24, 32, 5, 5); break;
    case 1: conv = same_conv(pass, 2, 17, 48, 48, 1, 7); break;
    case 2: axes[1] = axes[2] = window_axis(24, 3, 1, 2, 2, 2); break;
    case 3:
      conv = same_conv(pass, 2, 1, 48, 48);
      axes[1] = axes[2] = window_axis(24, 6, 2, 1, 2, 2);
      break;
    case 4:
      axes[0] = window_axis(3, 2, 1, 1, 1, 0);
      axes[1] = axes[2] = window_axis(12, 3, 1, 1, 1, 1);
      break;
    case 5:
      conv = same_conv(pass, 2, 18, 64, 64);
      conv.groups = 2;
      break;
    case 6: axes[1] = axes[2] = window_axis(23, 3); break;
    default: break;
  }
  conv.relu = pass == ConvPass::forward && dice.flip();
  conv.accumulate = pass != ConvPass::filter_grad && dice.flip();
  return conv;
}

/// Places the elements of an operand, which is a batch of images or a filter.
struct OperandLayout {
  int64_t height;
  int64_t width;
  int64_t channels;

  OperandLayout(const kernels::Conv& conv, bool is_a) {
    const bool is_filter = !is_a && conv.pass != ConvPass::filter_grad;
    const bool is_x = is_a && conv.pass != ConvPass::input_grad;
    const auto extent = [&](int i) {
      const kernels::WindowAxis& axis = conv.window.axes[i];
      return is_filter ? axis.size : is_x ? axis.input : axis.output;
    };
    height = extent(1);
    width = extent(2);
    channels = is_x ? conv.in_channels : conv.out_channels;
    if (is_filter) channels *= conv.in_channels / conv.groups;
  }

  int64_t channel(int64_t i) const { return i % channels; }
  int64_t column(int64_t i) const { return i / channels % width; }
  int64_t row(int64_t i) const { return i / channels / width % height; }
  int64_t plane(int64_t i) const { return i / channels / width / height; }
};

void mark_pattern(MarkedConv& marked, Dice& dice, int64_t pattern, const OperandLayout& at,
                  float marker) {
  const int64_t y = dice.between(0, at.height - 1);
  const int64_t x = dice.between(0, at.width - 1);
  const int64_t channel = dice.flip() ? dice.between(0, at.channels - 1) : -1;
  marked.mark(marker, [&](int64_t i) {
    if (pattern == 0) return dice.one_in(1000);
    if (channel >= 0 && at.channel(i) != channel) return false;
    switch (pattern) {
      case 1: return at.plane(i) == 0 && at.row(i) == y && at.column(i) == x;
      case 2: return at.row(i) == y;
      case 3: return at.column(i) == 0;
      case 4: return at.plane(i) == 0;
      case 5: return at.row(i) <= y && at.column(i) >= x;
      default: return at.plane(i) > 0 || at.row(i) > 5 || at.column(i) > 5;
    }
  });
}

/// Zeroes the other images wherever they would meet a marker in the filter gradient.
void mask_markers(MarkedConv& marked, kernels::Conv conv, bool marks_x, float marker) {
  conv.pass = marks_x ? ConvPass::forward : ConvPass::input_grad;
  ProductCase spreading(conv);
  std::ranges::transform(marked.marked(), floats_of(spreading.a).begin(),
                         [&](float value) { return value == marker; });
  const std::vector<double> reach = spreading.run(DType::f64).values.to_vector<double>();
  const std::span<float> other = marked.other();
  for (size_t i = 0; i < reach.size(); ++i) other[i] = reach[i] == 0 ? other[i] : 0;
}

/// Scales, marks and masks the operands of a random convolution, and checks it.
Paths check_random_markers(Dice& dice, ConvPass pass) {
  const std::array<float, 8> markers = {-300, -9999, 1e6, 1e20, -9999, NAN, INFINITY, -INFINITY};
  const kernels::Conv conv = random_large_conv(dice, pass);
  const bool marks_a = !dice.one_in(pass == ConvPass::filter_grad ? 2 : 4);
  const float scale = std::array{1.0F, 1.0F, 1e-6F, 1e6F}[dice.between(0, 3)];
  MarkedConv marked(conv, marks_a, scale >= 1 && dice.flip());
  for (float& value : marked.marked()) value *= scale;
  const float marker = markers[dice.between(0, 7)] * std::max(scale, 1.0F);
  CAPTURE(marker);
  const int64_t pattern = dice.between(0, 6);
  CAPTURE(pattern);
  mark_pattern(marked, dice, pattern, OperandLayout(conv, marks_a), marker);
  CAPTURE(marks_a);
  const bool other_is_images = !marks_a || pass == ConvPass::filter_grad;
  if (other_is_images && dice.flip()) {
    for (float& value : marked.other()) value = std::max(value, 0.0F);
  }
  if (pass == ConvPass::filter_grad && dice.flip()) mask_markers(marked, conv, marks_a, marker);
  return marked.check();
}

}  // namespace

TEST_CASE("one NaN or infinity spoils the nine pixels whose windows hold it") {
  for (const float poison : {NAN, INFINITY}) {
    ProductCase product(same_conv(ConvPass::forward, 8, 32, 32, 64));
    floats_of(product.a)[(14 * 32 + 17) * 32] = poison;
    const ProductResult result = product.run();
    CHECK(result.path == "winograd");
    CHECK(std::ranges::count_if(result.values.to_vector<float>(),
                                [](float y) { return !std::isfinite(y); }) == 9 * 64);
  }
}

TEST_CASE("markers change only the results that they are terms of" *
          doctest::test_suite("full size")) {
  constexpr int rounds = 150;
  int tiled = 0;
  for (int round = 0; round < rounds; ++round) {
    CAPTURE(round);
    Dice dice(round);
    if (check_random_markers(dice, conv_passes[round % 3]).contains("winograd")) ++tiled;
  }
  CHECK(tiled > rounds * 3 / 4);
}

TEST_CASE("a marker beside a folded filter's zeros stays out of their results") {
  kernels::Conv conv = same_conv(ConvPass::forward, 1, 1, 3, 64);
  conv.window.axes[1] = conv.window.axes[2] = window_axis(96, 7, 2, 1, 3, 3);
  for (const float marker : {-9999.0F, 1e20F, NAN, INFINITY}) {
    MarkedConv marked(conv, /*marks_a=*/true, /*has_bias=*/true);
    marked.mark(marker, [](int64_t i) { return i % 1009 == 0; });
    const Paths paths = marked.check();
    if (std::isfinite(marker)) CHECK(paths.contains("winograd"));
  }
}

TEST_CASE("a marker that every output cancels does not round its neighbours away") {
  constexpr int64_t side = 24;
  constexpr int64_t channels = 32;
  const kernels::Conv conv = same_conv(ConvPass::forward, 2, side, channels, channels);
  // A difference across meets a marked row, and a difference of channels a marked pixel.
  for (const int64_t step : {channels * channels, channels}) {
    ProductCase product(conv);
    const std::span<float> weights = floats_of(product.b);
    const int64_t period = step == channels ? 2 : 3;
    for (int64_t i = 0; i < std::ssize(weights); ++i) {
      const int64_t place = i / step % period;
      if (place > 0) weights[i] = place == 1 ? -weights[i - step] : 0;
    }
    std::ranges::fill(floats_of(product.a).subspan(8 * side * channels, side * channels), 1e20F);
    std::vector<char> reached(2 * side * side * channels);
    std::fill_n(reached.begin() + 7 * side * channels, 3 * side * channels, 1);
    Tensor values = product.run().values;
    const Tensor exact = product.exact();
    // The windows on the marked row round as direct convolution does.
    const std::vector<double> expected = exact.to_vector<double>();
    const std::span<float> actual = floats_of(values);
    for (size_t i = 0; i < reached.size(); ++i)
      actual[i] = reached[i] ? static_cast<float>(expected[i]) : actual[i];
    CHECK(keeps_outliers_in_place(values, exact, reached));
  }
}

TEST_CASE("convolutions overflow and underflow only where their sums do") {
  const std::vector<std::pair<float, float>> all_scales = {
      {1e38F, 1e-3F},  {1e-3F, 1e38F},  {1e18F, 1e18F},  {1e-37F, 1e30F},
      {1e30F, 1e-37F}, {1e-40F, 1e30F}, {1e30F, 1e-40F}, {1e-18F, 1e-18F}};
  for (const ConvPass pass : conv_passes) {
    for (const std::pair<float, float>& scales : all_scales) {
      INFO(scales.first, " times ", scales.second);
      ProductCase product(same_conv(pass, 2, 24, 32, 32));
      for (float& value : floats_of(product.a)) value *= scales.first;
      for (float& value : floats_of(product.b)) value *= scales.second;
      CHECK(relative_error(product.run().values, product.run(DType::f64).values) <= 1e-3);
    }
  }
}

TEST_CASE("windows of zeros give exactly zero beside other values") {
  ProductCase product(same_conv(ConvPass::forward, 2, 24, 32, 32));
  std::ranges::fill(floats_of(product.a).first(9 * 24 * 32), 0.0F);
  ProductResult result = product.run();
  CHECK(result.path == "winograd");
  CHECK(std::ranges::count(floats_of(result.values).first(8 * 24 * 32), 0.0F) == 8 * 24 * 32);
}

TEST_CASE("results that are computed again have the same bits on any number of threads") {
  for (const ConvPass pass : conv_passes) {
    for (const int64_t spacing : {32 * 97, 997}) {
      ProductCase product(same_conv(pass, 8, 20, 32, 32));
      const std::span<float> values = floats_of(product.a);
      for (int64_t i = 0; i < std::ssize(values); i += spacing) values[i] = 1e6;
      for (float& value : floats_of(product.b)) value = std::max(value - 0.9F, 0.0F);
      ProductResult alone;
      with_threads(1, [&] { alone = product.run(); });
      CHECK(alone.path == "winograd");
      with_threads(3, [&] { CHECK(has_same_bits(product.run().values, alone.values)); });
    }
  }
}

}  // namespace spool::testing
