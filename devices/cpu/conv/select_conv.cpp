// The rules that choose a convolution's algorithm.
#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "devices/cpu/bf16/cost.h"
#include "devices/cpu/conv/direct.h"
#include "devices/cpu/conv/narrow.h"
#include "devices/cpu/conv/padded.h"
#include "devices/cpu/gemm/tile.h"
#include "devices/cpu/tuned.h"
#include "devices/cpu/winograd/transform.h"
#include "devices/cpu/winograd/winograd.h"

namespace spool::cpu {
namespace product {
namespace {

using kernels::ConvPass;

/// A stride with one output, or a dilation with one tap, may be too large to multiply by a step.
kernels::Conv without_idle_steps(kernels::Conv conv) {
  for (kernels::WindowAxis& axis : conv.window.axes) {
    if (axis.size == 1) axis.dilation = 1;
    if (axis.output == 1) {
      axis.stride = std::min(axis.stride, std::max(axis.span(), axis.input + axis.pad_before));
    }
  }
  return conv;
}

/// Padding far wider than the image, which only a long stride or dilation can cross, is not worth
/// writing out.
bool is_mostly_padding(const kernels::Conv& conv) {
  constexpr double most_growth = 64;
  double padded = 1;
  for (const PaddedAxis& axis : padded_axes(conv)) padded *= static_cast<double>(axis.total());
  const kernels::Window& window = conv.window;
  return padded > most_growth * static_cast<double>(window.input_pixels() + window.output_pixels() +
                                                    window.taps());
}

bool has_stride_one(const kernels::Conv& conv) {
  return std::ranges::all_of(conv.window.axes, [](const auto& axis) { return axis.stride == 1; });
}

/// What each algorithm would take for one group, counted in vector multiply-adds. The constants
/// were fitted to timings.
class Costs {
 public:
  static constexpr double impossible = std::numeric_limits<double>::infinity();

  Costs(const kernels::Conv& conv, int64_t lanes) : conv_(conv), lanes_(lanes) {
    if (conv.pass == ConvPass::input_grad) std::swap(inputs_, outputs_);
    matrix_ = filter_vectors(inputs_, outputs_);
    // Each group passes over the images alone, and a narrow one fetches cache lines to use a part.
    const double fetching = conv.groups > 1 && std::min(inputs_, outputs_) < 16 ? 3 : 1;
    pixel_ = fetching * (filter_vectors(1, inputs_) + filter_vectors(1, outputs_));
  }

  double direct() const {
    constexpr double packing = 8;
    return applying_filter(taps_, output_pixels_, packing);
  }

  double direct_bf16() const {
    if (conv_.precision != Precision::bf16 || conv_.dtype != DType::f32) return impossible;
    // Each phase of a strided input gradient has a share of the taps.
    std::array<int64_t, 3> taps;
    std::ranges::transform(conv_.window.axes, taps.begin(), [&](const kernels::WindowAxis& axis) {
      return divide_up(axis.size, conv_.pass == ConvPass::input_grad ? axis.stride : 1);
    });
    const bool taps_adjoin = conv_.groups == 1 && conv_.window.axes[2].dilation == 1;
    ProductShape shape = {.rows = conv_.window.batch * conv_.window.output_pixels(),
                          .columns = outputs_,
                          .depth = taps[0] * taps[1] * taps[2] * inputs_,
                          .run = (taps_adjoin ? taps[2] : 1) * inputs_,
                          .left_is_transposed = conv_.pass == ConvPass::filter_grad,
                          .right_is_kept = conv_.kept && conv_.pass != ConvPass::filter_grad};
    if (shape.left_is_transposed) std::swap(shape.rows, shape.depth);
    if (const auto rounding = ImageRounding::of(conv_)) {
      shape.left_uses = rounding->uses;
      if (rounding->interleaved > 2) {  // Several words then lie along the sum.
        shape.run = rounding->interleaved;
        shape.left_is_transposed = false;
      } else {
        shape.squares_waste =
            squares_waste(conv_.window.axes[2].output, padded_axes(conv_)[2].total());
      }
    }
    return direct() * bf16_time_share(shape);
  }

  /// The two algorithms of narrow.h.
  double narrow() const {
    constexpr double scalar_add = 3;
    constexpr double mirroring = 8;
    if (conv_.groups > 1 || outputs_ >= lanes_) return impossible;
    if (conv_.pass != ConvPass::input_grad && !has_stride_one(conv_)) return impossible;
    const double mirror = mirroring * taps_ * static_cast<double>(inputs_ * outputs_);
    if (conv_.pass == ConvPass::filter_grad) {
      return input_pixels_ * taps_ * filter_vectors(outputs_, inputs_) + mirror;
    }
    const int64_t planes = conv_.window.axes[0].size;
    const int64_t columns = conv_.window.taps() / planes * outputs_;
    const double pixel =
        filter_vectors(inputs_, columns) + scalar_add * static_cast<double>(columns);
    if (conv_.pass == ConvPass::input_grad) {
      return output_pixels_ * static_cast<double>(planes) * pixel;
    }
    return input_pixels_ * static_cast<double>(planes) * pixel + mirror;
  }

  double without_winograd() const { return std::min({direct(), direct_bf16(), narrow()}); }

  double winograd(double points, double tiles) const {
    constexpr double image_transform = 8;
    constexpr double filter_transform = 11;
    // Fewer points round less and need less cache, so they win a near tie.
    const double handicap = 1 + 0.002 * points;
    return handicap * (applying_filter(points, tiles, filter_transform) +
                       points * tiles * image_transform * pixel_);
  }

 private:
  /// Some `matrices` of weights times `rows` each. A kept form needs no `preparing`, but streams in
  /// while it is multiplied. Both take longer where the weights outgrow the cache.
  double applying_filter(double matrices, double rows, double preparing) const {
    const auto are_far = [&](double count) {
      return count * matrix_ * static_cast<double>(lanes_) > 1 << 19;
    };
    if (!conv_.kept || conv_.pass == ConvPass::filter_grad) {
      return (rows + preparing * (are_far(taps_) ? 2.5 : 1)) * matrices * matrix_;
    }
    const double streaming = are_far(matrices) ? 20 : 3;
    return std::sqrt(rows * rows + streaming * streaming) * matrices * matrix_;
  }

  double filter_vectors(int64_t rows, int64_t columns) const {
    return static_cast<double>(rows * divide_up(columns, lanes_));
  }

  const kernels::Conv& conv_;
  int64_t lanes_;
  int64_t inputs_ = conv_.in_channels / conv_.groups;
  int64_t outputs_ = conv_.out_channels / conv_.groups;
  double matrix_;  ///< The vectors of one tap.
  double pixel_;   ///< Those of one pixel of both images.
  double taps_ = static_cast<double>(conv_.window.taps());
  double input_pixels_ = static_cast<double>(conv_.window.batch * conv_.window.input_pixels());
  double output_pixels_ = static_cast<double>(conv_.window.batch * conv_.window.output_pixels());
};

bool may_use_winograd(const kernels::Conv& conv, const Costs& costs) {
  // Smaller convolutions take a few dozen microseconds anyway, and keep the usual rounding.
  constexpr double least_cost = 1 << 18;
  const auto& [depth, height, width] = conv.window.axes;
  const bool windows_overlap = height.size > height.stride || width.size > width.stride;
  return kernels::settings().winograd && conv.dtype == DType::f32 && windows_overlap &&
         splits_into_pieces(conv) &&
         costs.direct() * static_cast<double>(conv.groups) >= least_cost;
}

/// How far the transforms may amplify errors, for these to stay near 1e-5 of the largest result.
/// They also grow with the root of the number of terms that the register tile adds in one go.
double most_error_growth(const kernels::Conv& conv) {
  const int64_t channels = conv.pass == ConvPass::forward ? conv.in_channels : conv.out_channels;
  const int64_t terms =
      conv.pass == ConvPass::filter_grad
          ? most_summed_tiles
          : std::clamp(channels / conv.groups, most_summed_tiles, most_summed_channels);
  return 48 / std::sqrt(static_cast<double>(terms) / most_summed_tiles);
}

/// How many tiles cover an axis with each of point_counts, or 0 if that does not suit its taps.
std::array<double, point_counts.size()> tile_counts(TiledAxis axis) {
  std::array<double, point_counts.size()> counts = {};
  for (size_t i = 0; i < counts.size(); ++i) {
    axis.tile = point_counts[i] - axis.taps + 1;
    const bool fits = axis.taps == 1 ? axis.tile == 1 : axis.tile > 1 && axis.tile <= longest_tile;
    if (fits) counts[i] = static_cast<double>(axis.tiles());
  }
  return counts;
}

struct PricedTiling {
  Tiling tiling;
  double cost = Costs::impossible;
};

PricedTiling cheapest_tiling(const kernels::Conv& conv, const Costs& costs) {
  PricedTiling best = {Tiling::of(conv, 1, 1)};
  auto& [images, depth, down, across] = best.tiling;
  const auto planes = static_cast<double>(images * depth.output);
  const std::array tiles = {tile_counts(down), tile_counts(across)};
  const double most_growth = most_error_growth(conv);
  for (size_t i = 0; i < point_counts.size(); ++i) {
    for (size_t j = 0; j < point_counts.size() && tiles[0][i] > 0; ++j) {
      if (error_growth(point_counts[i]) * error_growth(point_counts[j]) > most_growth) break;
      if (tiles[1][j] == 0) continue;
      const double cost =
          costs.winograd(point_counts[i] * point_counts[j], planes * tiles[0][i] * tiles[1][j]);
      if (cost >= best.cost) continue;
      best.cost = cost;
      down.tile = point_counts[i] - down.taps + 1;
      across.tile = point_counts[j] - across.taps + 1;
    }
  }
  return best;
}

/// Runs it, unless another algorithm costs less or the filter does not suit it.
bool try_winograd(const kernels::Conv& conv, const Costs& costs) {
  const std::vector<Piece> pieces = pieces_of(conv);
  std::vector<Tiling> tilings;
  double cost = 0;
  for (const Piece& piece : pieces) {
    const PricedTiling cheapest = cheapest_tiling(piece.conv, costs);
    tilings.push_back(cheapest.tiling);
    cost += cheapest.cost;
  }
  // Each piece passes over the result again, and a strided one over scattered pixels.
  if (pieces.size() > 1) cost *= has_stride_one(conv) ? 1.2 : 1.5;
  if (cost >= costs.without_winograd()) return false;
  if (conv.pass != ConvPass::filter_grad && !filter_suits_winograd(conv, pieces)) return false;
  for (size_t i = 0; i < pieces.size(); ++i) convolve_by_winograd(pieces[i], tilings[i]);
  return true;
}

/// Likewise for a strided forward pass whose pieces would have too few channels to fill a vector.
bool try_folded_winograd(const kernels::Conv& conv, const Costs& costs) {
  const int64_t lanes = tile_kernels<float>()->lanes;
  const auto& [depth, height, width] = conv.window.axes;
  if (conv.pass != ConvPass::forward || conv.groups > 1 || conv.in_channels >= lanes ||
      has_stride_one(conv) || depth.size > 1 || height.dilation > 1 || width.dilation > 1) {
    return false;
  }
  const kernels::Conv cells = folded(conv);
  const PricedTiling cheapest = cheapest_tiling(cells, Costs(cells, lanes));
  constexpr double copying = 3;
  const double cost = cheapest.cost + copying * static_cast<double>(kernels::ConvCounts(cells).a);
  return cost < costs.without_winograd() && convolve_folded(conv, cheapest.tiling);
}

template <class T>
kernels::Path run_conv(const kernels::Conv& asked) {
  if (!tile_kernels<T>() || is_mostly_padding(asked)) return kernels::declined;
  const Costs costs(asked, tile_kernels<T>()->lanes);
  kernels::Conv conv = asked;
  conv.precision = Precision::f32;
  if (may_use_winograd(conv, costs) &&
      (try_folded_winograd(conv, costs) || try_winograd(conv, costs))) {
    return "winograd";
  }
  if (costs.direct_bf16() < std::min(costs.direct(), costs.narrow())) {
    convolve_directly<T>(asked);
    return "direct_bf16";
  }
  if (costs.direct() <= costs.narrow()) {
    convolve_directly<T>(conv);
    return "direct";
  }
  if (conv.pass == ConvPass::input_grad) {
    convolve_by_scattering<T>(conv);
    return "scatter";
  }
  convolve_mirrored<T>(conv);
  return "mirror";
}

}  // namespace
}  // namespace product

kernels::Path run_tuned(const kernels::Conv& kernel) {
  if (const kernels::Path path = run_depthwise(kernel)) return path;
  return detail::visit_float(kernel.dtype, [&]<class T>(T) {
    return product::run_conv<T>(product::without_idle_steps(kernel));
  });
}

}  // namespace spool::cpu
