// Spool's own f32 convolutions. They read the filter where it lies, split the sum over pixels in a
// fixed order, and finish with the bias, relu and mask, each of which costs cuDNN another launch.
#include <algorithm>

#include "devices/cuda/kernels/dispatch.h"
#include "devices/cuda/kernels/product/product_body.h"
#include "devices/kernels/matmul.h"

namespace spool::cuda {
namespace {

using kernels::ConvPass;

/// A product with no terms takes a step too, to write its zeros.
int64_t terms_of(const ConvMatrices& matrices) { return std::max(matrices.left.term.count, 1); }

template <TileShape shape, ConvPass pass>
void run_tiles(const Executor& executor, const kernels::Conv& kernel, const ConvMatrices& matrices,
               int64_t steps_in_run) {
  using Body = ProductBody<shape, pass>;
  const auto& [left, right, rows] = matrices;
  const int64_t across = divide_up(right.index.count, shape.columns);
  const int64_t down = divide_up(rows.count, shape.rows);
  const int64_t runs = divide_up(terms_of(matrices), steps_in_run * shape.depth);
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
  if (allows_tf32(kernel)) return kernels::declined;

  const bool packs = kernel.in_channels % lanes == 0 && kernel.out_channels % lanes == 0 &&
                     are_aligned(kernel.a, kernel.b, kernel.result, kernel.bias);
  constexpr auto choices = std::make_index_sequence<tile_choices.size()>();
  const auto runners = kernel.pass == ConvPass::forward ? tile_runners<ConvPass::forward>(choices)
                       : kernel.pass == ConvPass::input_grad
                           ? tile_runners<ConvPass::input_grad>(choices)
                           : tile_runners<ConvPass::filter_grad>(choices);
  for_each_product(kernel, [&](const ConvMatrices& matrices) {
    const auto [choice, steps_in_run] = plan_product(
        matrices.rows.count, matrices.right.index.count, terms_of(matrices), packs ? lanes : 1);
    runners[choice](executor, kernel, matrices, steps_in_run);
  });
  return "tiles";
}

/// A single product is a convolution of `m` images of one pixel, or one of its gradients.
kernels::Path run_tuned(const Executor& executor, const kernels::Matmul& kernel) {
  // Small enough that the launches for a bias or a mask should cost more than cuBLAS's tiles gain.
  constexpr double most_terms = 1 << 28;
  const bool is_gradient = kernel.a.transposed || kernel.b.transposed;
  const auto padded = [](int64_t length) {
    return static_cast<double>(std::max<int64_t>(length, 32));
  };
  if (kernel.batch != 1 || padded(kernel.m) * padded(kernel.n) * padded(kernel.k) > most_terms ||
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
