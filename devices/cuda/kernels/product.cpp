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

/// A product with no terms takes a step too, to write its zeros.
int64_t terms_of(const ConvMatrices& matrices) { return std::max(matrices.left.term.count, 1); }

struct ProductPlan {
  std::size_t choice = 0;
  int64_t steps_in_run = 1;
};

/// By an estimate from the shapes alone, so that every run and every GPU adds in the same order.
ProductPlan plan_product(const ConvMatrices& matrices, int width, bool bf16) {
  const int64_t rows = matrices.left.index.count;
  const int64_t columns = matrices.right.index.count;
  ProductPlan best;
  double fewest_clocks = std::numeric_limits<double>::infinity();
  for (std::size_t choice = 0; choice < tile_choices.size(); ++choice) {
    const auto& [shape, speed] = tile_choices[choice];
    if (shape.width != width || (shape.bf16 && !bf16)) continue;
    const int64_t tiles = parts_of(rows, shape.rows) * parts_of(columns, shape.columns);
    const int64_t steps = parts_of(terms_of(matrices), shape.depth);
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
void run_tiles(const Executor& executor, const kernels::Conv& kernel, const ConvMatrices& matrices,
               int64_t steps_in_run) {
  using Body = ProductBody<shape, pass>;
  const auto& [left, right, rows] = matrices;
  const int64_t across = parts_of(right.index.count, shape.columns);
  const int64_t down = parts_of(rows.count, shape.rows);
  const int64_t runs = parts_of(terms_of(matrices), steps_in_run * shape.depth);
  const Divisor packs(right.index.count / shape.width);
  const int64_t results = int64_t{rows.count} * packs.value();
  const ProductOutput<shape.width> output(kernel, matrices);
  std::optional<detail::Scratch<typename Body::Values>> scratch;
  auto* const sums = runs > 1 ? scratch.emplace(runs * results, executor.memory()).data() : nullptr;
  executor.blocks(across * down * runs,
                  Body{left, right, output, Divisor(across), Divisor(down),
                       static_cast<int32_t>(steps_in_run), reinterpret_cast<float*>(sums)});
  if (sums) executor.reduce({1, runs, results}, RunReducer<shape.width>{output, packs, sums});
}

template <ConvPass pass, std::size_t... choice>
constexpr auto tile_runners(std::index_sequence<choice...> /*choices*/) {
  return std::array{&run_tiles<tile_choices[choice].shape, pass>...};
}

}  // namespace

kernels::Path run_tuned(const Executor& executor, const kernels::Conv& kernel) {
  if (kernel.dtype != DType::f32 || !suits_matrices(kernel)) return kernels::declined;
  if (kernel.groups > 1) return run_depthwise(executor, kernel);
  const bool bf16 = kernel.precision == Precision::bf16;
  if (allows_tf32(kernel) && !bf16) return kernels::declined;

  const bool packs = kernel.in_channels % lanes == 0 && kernel.out_channels % lanes == 0 &&
                     are_aligned(kernel.a, kernel.b, kernel.result, kernel.bias);
  constexpr auto choices = std::make_index_sequence<tile_choices.size()>();
  static constexpr std::array runners{tile_runners<ConvPass::forward>(choices),
                                      tile_runners<ConvPass::input_grad>(choices),
                                      tile_runners<ConvPass::filter_grad>(choices)};
  kernels::Path path = kernels::declined;
  for_each_product(kernel, [&](const ConvMatrices& matrices) {
    const auto [choice, steps_in_run] = plan_product(matrices, packs ? lanes : 1, bf16);
    runners[static_cast<int>(kernel.pass)][choice](executor, kernel, matrices, steps_in_run);
    path = tile_choices[choice].shape.bf16 ? "tiles_bf16" : "tiles";
  });
  return path;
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
