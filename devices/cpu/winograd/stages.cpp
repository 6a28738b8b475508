#include "devices/cpu/winograd/stages.h"

#include <cmath>

#include "devices/cpu/winograd/magnitudes.h"

namespace spool::cpu::product {
namespace {

constexpr int64_t line_floats = 16;

/// [n]: point_scales(n), which takes long to compute.
constexpr auto all_scales = [] {
  std::array<std::array<float, most_points>, most_points + 1> scales = {};
  for (const int points : point_counts) scales[points] = point_scales(points);
  return scales;
}();

const float* scales_of(const TiledAxis& axis) { return all_scales[axis.points()].data(); }

/// Makes one long line of lines that continue one another on both sides.
Transform joined(Transform transform) {
  const int64_t width = transform.width;
  if (width == transform.from.line_step && width == transform.to.line_step) {
    transform.width *= transform.lines;
    transform.lines = 1;
  }
  return transform;
}

}  // namespace

int64_t spaced_out(int64_t floats) {
  return (divide_up(floats, 2 * line_floats) * 2 + 5) * line_floats;
}

MatrixStack::MatrixStack(int64_t count, int64_t rows, int64_t row_step)
    : row_step_(row_step), step_(spaced_out(rows * row_step)), memory_(count * step_) {}

ImageReader::Reach::Reach(const TiledAxis& axis, Side side)
    : extent(side == Side::inputs ? axis.input : axis.output),
      shift(side == Side::inputs ? -axis.pad_before : 0),
      terms(side == Side::inputs ? axis.points() : axis.tile) {
  const PointKernels& kernels = point_kernels(axis.points());
  kernel = side == Side::inputs ? kernels.spread : kernels.evaluate[terms];
}

ImageReader::ImageReader(const Tiling& tiling, Side side, int64_t most_tiles, int64_t width)
    : tiling_(tiling),
      depth_(tiling.depth, side),
      down_(tiling.down, side),
      across_(tiling.across, side),
      columns_(tiling.down.points(),
               (std::min(most_tiles, tiling.across.subgrid_tiles()) - 1) * tiling.across.tile +
                   across_.terms,
               width) {}

void ImageReader::to_points(Images<const float> images, Span tiles, Span channels,
                            const PointMatrices& to) const {
  const TiledAxis& down = tiling_.down;
  const TiledAxis& across = tiling_.across;
  // With one point across, the columns are the result.
  const bool only_goes_down = across.points() == 1;
  const int64_t width = round_up(channels.count, tile_kernels<float>()->lanes);
  // The columns outside this are padding, and hold zeros up to `cleared`.
  Span written;
  int64_t cleared = 0;
  tiling_.for_each_strip(tiles, [&](const Strip& strip) {
    const PointMatrices kept = only_goes_down ? to.from(0, strip.tiles.first) : columns_.from(0);
    const int64_t length = (strip.tiles.count - 1) * across.tile + across_.terms;
    const int64_t top = strip.top + down_.shift;
    const int64_t left = strip.left + across_.shift;
    const int64_t plane = strip.plane + depth_.shift;
    const Span rows = plane >= 0 && plane < depth_.extent
                          ? inside(top, down_.terms, down.dilation, down_.extent)
                          : Span{};
    const Span pixels =
        rows.count > 0 ? inside(left, length, across.dilation, across_.extent) : Span{};
    if (only_goes_down || pixels != written || length > cleared) {
      for (const Span padding :
           {Span{0, pixels.first}, Span{pixels.end(), length - pixels.end()}}) {
        for (int64_t row = 0; row < down.points() && padding.count > 0; ++row) {
          std::fill_n(kept.from(row, padding.first).data, padding.count * kept.row_step, 0.0F);
        }
      }
      written = pixels;
      cleared = length;
    }
    if (pixels.count > 0) {
      const float* corner = images.at(strip.image, plane, top + rows.first * down.dilation,
                                      left + pixels.first * across.dilation) +
                            channels.first;
      down_.kernel(joined(
          {.from = {corner, down.dilation * images.steps.row, across.dilation * images.steps.pixel},
           .to = {kept.from(0, pixels.first).data, kept.point_step, kept.row_step},
           .lines = pixels.count,
           .width = channels.count,
           .present = rows}));
    }
    if (only_goes_down) return;
    across_.kernel(
        {.from = {kept.data, kept.row_step, across.tile * kept.row_step, kept.point_step},
         .to = {to.from(0, strip.tiles.first).data, to.point_step, to.row_step,
                across.points() * to.point_step},
         .rows = down.points(),
         .lines = strip.tiles.count,
         .width = width});
  });
}

ImageWriter::ImageWriter(const Tiling& tiling, int64_t most_tiles, int64_t width, int64_t summed)
    : tiling_(tiling),
      columns_(tiling.down.points() + 1,
               std::min(most_tiles, tiling.across.subgrid_tiles()) * tiling.across.tile, width) {
  // A pixel is judged by its largest channel, which is twice a usual one. Long sums round more.
  const float strictness = 2 * std::sqrt(static_cast<float>(std::max<int64_t>(summed, 32)) / 32);
  for (int64_t row = 0; row < tiling.down.points(); ++row) {
    row_gains_[row] = strictness * point_gain(tiling.down.points(), tiling.down.tile, row);
  }
}

std::vector<Pixel> ImageWriter::from_points(const PointMatrices& from, Span tiles, Span channels,
                                            Images<float> images, Epilogue<float> epilogue) const {
  const TiledAxis& down = tiling_.down;
  const TiledAxis& across = tiling_.across;
  const TransformKernel combine = point_kernels(across.points()).combine[across.tile];
  const FinishingKernel finish = point_kernels(down.points()).finish[down.tile];
  const int64_t width = round_up(channels.count, tile_kernels<float>()->lanes);
  const PointMatrices kept = columns_.from(0);
  float* const swings = columns_.from(down.points()).data;
  if (epilogue.bias) epilogue.bias += channels.first;
  std::array<int16_t, most_block_tiles * longest_tile * longest_tile> places;
  std::vector<Pixel> drowned;
  tiling_.for_each_strip(tiles, [&](const Strip& strip) {
    const Span rows = inside(strip.top, down.tile, down.dilation, down.output);
    const Span pixels =
        inside(strip.left, strip.tiles.count * across.tile, across.dilation, across.output);
    if (rows.count == 0 || pixels.count == 0) return;
    std::fill_n(swings, strip.tiles.count * width, 0.0F);
    combine({.from = {from.from(0, strip.tiles.first).data, from.point_step, from.row_step,
                      across.points() * from.point_step},
             .to = {kept.data, width, across.tile * width, kept.point_step},
             .rows = down.points(),
             .lines = strip.tiles.count,
             .width = width,
             .swings = swings,
             .row_gains = row_gains_.data()});
    const int64_t left_out =
        finish({.from = {kept.data, kept.point_step, width},
                .to = {images.at(strip.image, strip.plane, strip.top, strip.left) + channels.first,
                       down.dilation * images.steps.row, across.dilation * images.steps.pixel},
                .swings = swings,
                .rows = rows.count,
                .pixels = pixels.count,
                .tile_pixels = across.tile,
                .channels = channels.count,
                .epilogue = epilogue},
               places.data());
    for (int64_t i = 0; i < left_out; ++i) {
      drowned.push_back({strip.image, strip.plane,
                         strip.top + places[i] % most_points * down.dilation,
                         strip.left + places[i] / most_points * across.dilation});
    }
  });
  return drowned;
}

FilterReader::FilterReader(const Tiling& tiling, int64_t most_rows, int64_t width)
    : tiling_(tiling),
      taps_(tiling.down.taps, most_rows, width),
      columns_(tiling.down.points() * tiling.across.taps, most_rows, width) {}

void FilterReader::read(const TapMatrices<const float>& filter, Span rows, Span columns) {
  const TiledAxis& down = tiling_.down;
  const int64_t taps_across = tiling_.across.taps;
  const TileKernels<float>& kernels = *tile_kernels<float>();
  const PointMatrices packed = taps_.from(0);
  const int64_t width = packed.row_step;
  size_ = rows.count * width;
  for (int64_t b = 0; b < taps_across; ++b) {
    for (int64_t a = 0; a < down.taps; ++a) {
      const Strided<float> tap = {filter.at(a, b, rows.first, columns.first), filter.row_step,
                                  filter.column_step};
      if (columns.count <= width - kernels.lanes) std::fill_n(packed.from(a).data, size_, 0.0F);
      kernels.pack(tap, rows.count, columns.count, {packed.from(a).data, width, width, 0});
    }
    const PointMatrices kept = columns_.from(b);
    point_kernels(down.points())
        .evaluate[down.taps]({.from = {packed.data, packed.point_step},
                              .to = {kept.data, taps_across * kept.point_step},
                              .width = size_,
                              .scales = scales_of(down)});
  }
}

void FilterReader::to_points(int64_t point_row, const PointMatrices& to) const {
  const TiledAxis& across = tiling_.across;
  const PointMatrices kept = columns_.from(point_row * across.taps);
  point_kernels(across.points())
      .evaluate[across.taps]({.from = {kept.data, kept.point_step},
                              .to = {to.data, to.point_step},
                              .width = size_,
                              .scales = scales_of(across)});
}

FilterWriter::FilterWriter(const Tiling& tiling, int64_t rows, int64_t width)
    : tiling_(tiling),
      rows_(rows),
      columns_(tiling.down.points() * tiling.across.taps, rows, width),
      swings_(2, rows, width) {
  std::fill_n(swings_.from(0).data, rows * width, 0.0F);
}

void FilterWriter::from_points(int64_t point_row, const PointMatrices& from, bool accumulate) {
  const TiledAxis& down = tiling_.down;
  const TiledAxis& across = tiling_.across;
  const PointMatrices kept = columns_.from(point_row * across.taps);
  const int64_t size = rows_ * kept.row_step;
  float* const swings = swings_.from(accumulate ? 1 : 0).data;
  if (point_row == 0 && accumulate && blocks_ == 1) std::fill_n(swings, size, 0.0F);
  const float gain =
      point_gain(down.points(), down.taps, point_row) * std::abs(scales_of(down)[point_row]);
  point_kernels(across.points())
      .combine[across.taps]({.from = {from.data, from.point_step},
                             .to = {kept.data, kept.point_step},
                             .width = size,
                             .scales = scales_of(across),
                             .accumulate = accumulate,
                             .swings = swings,
                             .row_gains = &gain});
  if (point_row == down.points() - 1 && ++blocks_ > 1) {
    magnitude_kernels().add_swings(swings, size, swings_.from(0).data);
  }
}

void FilterWriter::write(const TapMatrices<float>& filter, const TapMatrices<float>& swings,
                         int64_t first_row, Span columns) const {
  const TiledAxis& down = tiling_.down;
  const int64_t taps_across = tiling_.across.taps;
  for (int64_t row = 0; row < rows_; ++row) {
    std::copy_n(swings_.from(0, row).data, columns.count,
                swings.at(0, 0, first_row + row, columns.first));
  }
  for (int64_t b = 0; b < taps_across; ++b) {
    const PointMatrices kept = columns_.from(b);
    point_kernels(down.points())
        .combine[down.taps](joined(
            {.from = {kept.data, taps_across * kept.point_step, kept.row_step},
             .to = {filter.at(0, b, first_row, columns.first), filter.step_down, filter.row_step},
             .lines = rows_,
             .width = columns.count,
             .scales = scales_of(down)}));
  }
}

}  // namespace spool::cpu::product
