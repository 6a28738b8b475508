// Spool's own f32 convolutions. They read the filter where it lies, split the sum over pixels in a
// fixed order, and finish with the bias, relu and mask, each of which costs cuDNN another launch.
#include <algorithm>
#include <limits>

#include "devices/cuda/kernels/dispatch.h"
#include "devices/cuda/kernels/product_body.h"
#include "devices/kernels/matmul.h"

namespace spool::cuda {
namespace {

using kernels::ConvPass;

struct TileChoice {
  TileShape shape;
  /// Multiply-adds in each clock of a multiprocessor, as timed on an H100.
  double speed;
};

constexpr std::array tile_choices{
    TileChoice{{128, 64, 16, 64, 32, 4}, 100},  //
    TileChoice{{64, 64, 32, 64, 32, 4}, 95},         TileChoice{{128, 32, 32, 64, 32, 4}, 90},
    TileChoice{{64, 32, 32, 32, 32, 4}, 80},         TileChoice{{32, 32, 32, 32, 32, 4}, 65},
    TileChoice{{64, 16, 32, 64, 16, 4}, 60},         TileChoice{{64, 64, 16, 32, 32, 4}, 85},
    TileChoice{{128, 32, 16, 32, 32, 4}, 80},        TileChoice{{128, 32, 16, 32, 32, 1}, 50},
    TileChoice{{32, 32, 32, 32, 32, 1}, 30},         TileChoice{{128, 16, 16, 32, 16, 1}, 30},
    TileChoice{{128, 64, 16, 64, 32, 4, true}, 250}, TileChoice{{64, 64, 32, 32, 32, 4, true}, 200},
    TileChoice{{64, 32, 32, 32, 32, 4, true}, 150},
};

struct Matrices {
  GatheredMatrix left;
  StridedMatrix right;
};

int32_t narrow(int64_t value) { return static_cast<int32_t>(value); }

/// The forward pass is [pixels, taps and inputs] times the filter. The input's gradient is the same
/// with dy for x and the taps reversed, and the filter's is x's matrix, transposed, times dy.
Matrices matrices_of(const kernels::Conv& kernel) {
  const bool backward = kernel.pass == ConvPass::input_grad;
  const auto& [depth, down, across] = kernel.window.axes;
  const int64_t height = backward ? down.output : down.input;
  const int64_t width = backward ? across.output : across.input;
  const int64_t channels = backward ? kernel.out_channels : kernel.in_channels;
  const int64_t rows = backward ? down.input : down.output;
  const int64_t columns = backward ? across.input : across.output;
  const int64_t sign = backward ? -1 : 1;
  const auto place = [&](int64_t row, int64_t column, int64_t offset = 0) {
    return GatheredMatrix::Place{narrow((row * width + column) * channels + offset), narrow(row),
                                 narrow(column)};
  };
  const GatheredMatrix::Ruler pixels{
      narrow(kernel.window.batch * rows * columns),
      Divisor(rows),
      Divisor(columns),
      place(-sign * down.pad_before, -sign * across.pad_before),
      {place(0, 0, height * width * channels), place(down.stride, 0), place(0, across.stride)}};
  const GatheredMatrix::Ruler taps{
      narrow(kernel.window.taps() * channels),
      Divisor(across.size),
      Divisor(channels),
      {},
      {place(sign * down.dilation, 0), place(0, sign * across.dilation), place(0, 0, 1)}};
  const bool sums_pixels = kernel.pass == ConvPass::filter_grad;
  const GatheredMatrix left{static_cast<const float*>(kernel.a), sums_pixels ? taps : pixels,
                            sums_pixels ? pixels : taps, static_cast<uint32_t>(height),
                            static_cast<uint32_t>(width)};

  const int32_t inputs = narrow(kernel.in_channels);
  const int32_t outputs = narrow(kernel.out_channels);
  const auto* const data = static_cast<const float*>(kernel.b);
  if (backward) {
    return {left,
            {data, {inputs, {}, {outputs}}, {taps.count, Divisor(outputs), {inputs * outputs, 1}}}};
  }
  return {left, {data, {outputs, {}, {1}}, {left.term.count, {}, {outputs}}}};
}

struct ProductPlan {
  std::size_t choice = 0;
  int64_t steps_in_run = 1;
};

/// By an estimate from the shapes alone, so that every run and every GPU adds in the same order.
ProductPlan plan_product(const Matrices& matrices, int width, bool bf16) {
  const int64_t rows = matrices.left.index.count;
  const int64_t columns = matrices.right.index.count;
  ProductPlan best;
  double fewest_clocks = std::numeric_limits<double>::infinity();
  for (std::size_t choice = 0; choice < tile_choices.size(); ++choice) {
    const auto& [shape, speed] = tile_choices[choice];
    if (shape.width != width || (shape.bf16 && !bf16)) continue;
    const int64_t tiles = parts_of(rows, shape.rows) * parts_of(columns, shape.columns);
    const int64_t steps = parts_of(matrices.left.term.count, shape.depth);
    for (const int64_t fill : {0, 1, 2, 3, 4, 6}) {
      const int64_t steps_in_run =
          parts_of(steps, std::max<int64_t>(1, fill * multiprocessors / tiles));
      const int64_t runs = parts_of(steps, steps_in_run);
      const auto turns = static_cast<double>(parts_of(tiles * runs, multiprocessors));
      const double terms = static_cast<double>(steps_in_run * shape.depth) + 16;
      double clocks = (turns + 0.5) * terms * shape.rows * shape.columns / speed;
      if (runs > 1) clocks += 5000 + static_cast<double>(runs * rows * columns) / 250;
      if (clocks >= fewest_clocks) continue;
      fewest_clocks = clocks;
      best = {choice, steps_in_run};
    }
  }
  return best;
}

template <TileShape shape, ConvPass pass>
void run_tiles(const Executor& executor, const kernels::Conv& kernel, const Matrices& matrices,
               int64_t steps_in_run) {
  using Body = ProductBody<shape, pass>;
  const auto& [left, right] = matrices;
  const int64_t across = parts_of(right.index.count, shape.columns);
  const int64_t down = parts_of(left.index.count, shape.rows);
  const int64_t runs = parts_of(left.term.count, steps_in_run * shape.depth);
  const int64_t packs_in_row = right.index.count / shape.width;
  const int64_t packs = left.index.count * packs_in_row;
  const ProductOutput<shape.width> output{
      {kernel, static_cast<const float*>(kernel.accumulate ? kernel.result : nullptr), false},
      Divisor(packs_in_row)};
  std::optional<detail::Scratch<typename Body::Values>> scratch;
  auto* const sums = runs > 1 ? scratch.emplace(runs * packs, executor.memory()).data() : nullptr;
  executor.blocks(across * down * runs, Body{left, right, output, Divisor(across), Divisor(down),
                                             narrow(steps_in_run), sums});
  if (sums) executor.reduce({1, runs, packs}, RunReducer<shape.width>{output, sums});
}

template <ConvPass pass, std::size_t... choice>
constexpr auto tile_runners(std::index_sequence<choice...> /*choices*/) {
  return std::array{&run_tiles<tile_choices[choice].shape, pass>...};
}

/// Whether every offset and coordinate, the padding's too, is far from overflowing.
bool is_within_reach(const kernels::Conv& kernel) {
  auto reach = static_cast<double>(std::max(kernel.in_channels, kernel.out_channels));
  for (const kernels::WindowAxis& axis : {kernel.window.axes[1], kernel.window.axes[2]}) {
    reach *= static_cast<double>(axis.input) + std::abs(axis.pad_before) + axis.span() +
             axis.output * axis.stride - std::min(axis.input, axis.output * axis.stride) +
             axis.dilation;
  }
  return reach * static_cast<double>(kernel.window.batch) < far_outside &&
         kernels::ConvCounts(kernel).filter < far_outside;
}

}  // namespace

kernels::Path run_tuned(const Executor& executor, const kernels::Conv& kernel) {
  const auto& [depth, down, across] = kernel.window.axes;
  const bool skips_inputs =
      kernel.pass == ConvPass::input_grad && (down.stride > 1 || across.stride > 1);
  if (kernel.dtype != DType::f32 || kernel.groups != 1 || depth != kernels::WindowAxis{} ||
      skips_inputs || !is_within_reach(kernel)) {
    return kernels::declined;
  }
  const bool bf16 = kernel.precision == Precision::bf16;
  if (allows_tf32(kernel) && !bf16) return kernels::declined;

  const bool packs = kernel.in_channels % lanes == 0 && kernel.out_channels % lanes == 0 &&
                     are_aligned(kernel.a, kernel.b, kernel.result, kernel.bias);
  const Matrices matrices = matrices_of(kernel);
  const ProductPlan plan = plan_product(matrices, packs ? lanes : 1, bf16);
  constexpr auto choices = std::make_index_sequence<tile_choices.size()>();
  constexpr std::array runners{tile_runners<ConvPass::forward>(choices),
                               tile_runners<ConvPass::input_grad>(choices),
                               tile_runners<ConvPass::filter_grad>(choices)};
  runners[static_cast<int>(kernel.pass)][plan.choice](executor, kernel, matrices,
                                                      plan.steps_in_run);
  return tile_choices[plan.choice].shape.bf16 ? "bf16 tiles" : "tiles";
}

/// A single product is a convolution of `m` images of one pixel, or one of its gradients.
kernels::Path run_tuned(const Executor& executor, const kernels::Matmul& kernel) {
  // Beyond this, cuBLAS's better tiles outweigh its launches.
  constexpr double most_terms = 1 << 28;
  const bool is_gradient = kernel.a.transposed || kernel.b.transposed;
  if (kernel.batch != 1 || static_cast<double>(kernel.m * kernel.n) * kernel.k > most_terms ||
      (kernel.a.transposed && kernel.b.transposed) ||
      (is_gradient && (kernel.bias || kernel.relu))) {
    return kernels::declined;
  }
  kernels::Conv conv{
      ConvPass::forward, kernel.dtype,    {kernel.m, {}}, kernel.k,    kernel.n,    1,
      kernel.a.data,     kernel.b.data,   kernel.y,       kernel.bias, kernel.relu, false,
      kernel.masked,     kernel.precision};
  if (kernel.a.transposed) {
    conv.pass = ConvPass::filter_grad;
    std::swap(conv.window.batch, conv.in_channels);
  } else if (kernel.b.transposed) {
    conv.pass = ConvPass::input_grad;
    std::swap(conv.in_channels, conv.out_channels);
  }
  return run_tuned(executor, conv);
}

}  // namespace spool::cuda
