#include "devices/cpu/winograd/stages.h"

#include <cmath>
#include <optional>

#include "devices/cpu/winograd/magnitudes.h"

namespace spool::cpu::product {
namespace {

constexpr int64_t line_floats = 16;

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

MatrixStack::MatrixStack(int64_t count, int64_t rows, int64_t row_step)
    : row_step_(row_step),
      // An odd number of cache lines.
      step_((divide_up(rows * row_step, 2 * line_floats) * 2 + 5) * line_floats),
      memory_(count * step_) {}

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
               most_tiles * tiling.across.tile +
                   tiling.most_strips(most_tiles) * (across_.terms - tiling.across.tile),
               width) {}

void ImageReader::read(Images<const float> images, Span tiles, Span channels) {
  tile_count_ = tiles.count;
  channel_count_ = channels.count;
  const TiledAxis& down = tiling_.down;
  const TiledAxis& across = tiling_.across;
  const PointMatrices kept = columns_.from(0);
  const auto clear = [&](int64_t first, int64_t count) {
    if (count == 0) return;
    down_.kernel({.from = {images.data, 0},
                  .to = {kept.data + first * kept.row_step, kept.point_step},
                  .width = count * kept.row_step,
                  .present = {}});
  };
  int64_t start = 0;
  tiling_.for_each_strip(tiles, [&](const Strip& strip) {
    for (int64_t i = 0; i < strip.tiles.count; ++i) {
      tile_starts_[strip.tiles.first + i] = (start + i * across.tile) * kept.row_step;
    }
    const int64_t length = (strip.tiles.count - 1) * across.tile + across_.terms;
    const int64_t top = strip.top + down_.shift;
    const int64_t left = strip.left + across_.shift;
    const int64_t plane = strip.plane + depth_.shift;
    const Span rows = plane >= 0 && plane < depth_.extent
                          ? inside(top, down_.terms, down.dilation, down_.extent)
                          : Span{};
    const Span pixels =
        rows.count > 0 ? inside(left, length, across.dilation, across_.extent) : Span{};
    clear(start, pixels.first);
    if (pixels.count > 0) {
      const float* corner = images.at(strip.image, plane, top + rows.first * down.dilation,
                                      left + pixels.first * across.dilation) +
                            channels.first;
      down_.kernel(joined(
          {.from = {corner, down.dilation * images.steps.row, across.dilation * images.steps.pixel},
           .to = {kept.data + (start + pixels.first) * kept.row_step, kept.point_step,
                  kept.row_step},
           .lines = pixels.count,
           .width = channels.count,
           .present = rows}));
    }
    clear(start + pixels.end(), length - pixels.end());
    start += length;
  });
}

void ImageReader::to_points(int64_t point_row, const PointMatrices& to) const {
  const PointMatrices kept = columns_.from(point_row);
  across_.kernel({.from = {kept.data, kept.row_step},
                  .to = {to.data, to.point_step, to.row_step},
                  .lines = tile_count_,
                  .width = round_up(channel_count_, tile_kernels<float>()->lanes),
                  .from_lines = tile_starts_.data()});
}

ImageWriter::ImageWriter(const Tiling& tiling, Span tiles, Span channels, int64_t width,
                         int64_t summed)
    : tiling_(tiling),
      tiles_(tiles),
      channels_(channels),
      columns_(tiling.down.points(), tiles.count * tiling.across.tile, width),
      swings_(1, tiles.count, width) {
  // A pixel is judged by its largest channel, which is twice a usual one. Long sums round more.
  const float strictness = 2 * std::sqrt(static_cast<float>(std::max<int64_t>(summed, 32)) / 32);
  for (int64_t row = 0; row < tiling.down.points(); ++row) {
    row_gains_[row] = strictness * point_gain(tiling.down.points(), tiling.down.tile, row);
  }
  std::fill_n(swings_.from(0).data, tiles.count * width, 0.0F);
}

void ImageWriter::from_points(int64_t point_row, const PointMatrices& from, bool accumulate) {
  const TiledAxis& across = tiling_.across;
  const PointMatrices kept = columns_.from(point_row);
  point_kernels(across.points())
      .combine[across.tile]({.from = {from.data, from.point_step, from.row_step},
                             .to = {kept.data, kept.row_step, across.tile * kept.row_step},
                             .lines = tiles_.count,
                             .width = kept.row_step,
                             .accumulate = accumulate,
                             .swings = swings_.from(0).data,
                             .swing_gain = row_gains_[point_row]});
}

std::vector<Pixel> ImageWriter::write(Images<float> images, Epilogue<float> epilogue) const {
  const TiledAxis& down = tiling_.down;
  const TiledAxis& across = tiling_.across;
  const TransformKernel combine = point_kernels(down.points()).combine[down.tile];
  const MagnitudeKernels& kernels = magnitude_kernels();
  if (epilogue.bias) epilogue.bias += channels_.first;
  // An epilogue hides the sums, so they are checked in scratch memory first: so few tiles at a time
  // that they stay in the first-level cache.
  constexpr int64_t cached_floats = 4096;
  const int64_t width = columns_.from(0).row_step;
  int64_t together = tiles_.count;
  std::optional<MatrixStack> scratch;
  if (epilogue.bias || epilogue.accumulate || epilogue.relu) {
    together = std::max<int64_t>(cached_floats / (down.tile * across.tile * width), 1);
    scratch.emplace(down.tile, together * across.tile, width);
  }
  std::array<int16_t, most_block_tiles * longest_tile * longest_tile> places;
  std::vector<Pixel> drowned;
  tiling_.for_each_strip(tiles_, [&](const Strip& strip) {
    const Span rows = inside(strip.top, down.tile, down.dilation, down.output);
    const Span pixels =
        inside(strip.left, strip.tiles.count * across.tile, across.dilation, across.output);
    for (int64_t tile = 0; tile * across.tile < pixels.count && rows.count > 0; tile += together) {
      const int64_t count = std::min(together * across.tile, pixels.count - tile * across.tile);
      const int64_t left = strip.left + tile * across.tile * across.dilation;
      const PointMatrices kept = columns_.from(0, (strip.tiles.first + tile) * across.tile);
      const PixelRows to = {images.at(strip.image, strip.plane, strip.top, left) + channels_.first,
                            down.dilation * images.steps.row, across.dilation * images.steps.pixel};
      const PixelRows values =
          scratch ? PixelRows{scratch->from(0).data, scratch->from(0).point_step, width} : to;
      combine(joined({.from = {kept.data, kept.point_step, width},
                      .to = {values.data, values.row_step, values.pixel_step},
                      .lines = count,
                      .width = scratch ? width : channels_.count,
                      .present = rows}));
      const int64_t left_out =
          kernels.store_clear_pixels({.values = values,
                                      .to = to,
                                      .swings = swings_.from(0, strip.tiles.first + tile).data,
                                      .rows = rows.count,
                                      .pixels = count,
                                      .tile_pixels = across.tile,
                                      .channels = channels_.count,
                                      .epilogue = epilogue},
                                     places.data());
      for (int64_t i = 0; i < left_out; ++i) {
        drowned.push_back({strip.image, strip.plane, strip.top + places[i] / count * down.dilation,
                           left + places[i] % count * across.dilation});
      }
    }
  });
  return drowned;
}

FilterReader::FilterReader(const Tiling& tiling, int64_t most_rows, int64_t width)
    : tiling_(tiling),
      taps_(tiling.down.taps, most_rows, width),
      columns_(tiling.down.points() * tiling.across.taps, most_rows, width),
      across_scales_(point_scales(static_cast<int>(tiling.across.points()))) {}

void FilterReader::read(const TapMatrices<const float>& filter, Span rows, Span columns) {
  const TiledAxis& down = tiling_.down;
  const int64_t taps_across = tiling_.across.taps;
  const auto scales = point_scales(static_cast<int>(down.points()));
  const TileKernels<float>& kernels = *tile_kernels<float>();
  const PointMatrices packed = taps_.from(0);
  const int64_t width = packed.row_step;
  size_ = rows.count * width;
  for (int64_t b = 0; b < taps_across; ++b) {
    for (int64_t a = 0; a < down.taps; ++a) {
      const Strided<float> tap = {filter.at(a, b, rows.first, columns.first), filter.row_step,
                                  filter.column_step};
      if (columns.count <= width - kernels.lanes) std::fill_n(packed.at(a), size_, 0.0F);
      kernels.pack(tap, rows.count, columns.count, {packed.at(a), width, width, 0});
    }
    const PointMatrices kept = columns_.from(b);
    point_kernels(down.points())
        .evaluate[down.taps]({.from = {packed.data, packed.point_step},
                              .to = {kept.data, taps_across * kept.point_step},
                              .width = size_,
                              .scales = scales.data()});
  }
}

void FilterReader::to_points(int64_t point_row, const PointMatrices& to) const {
  const TiledAxis& across = tiling_.across;
  const PointMatrices kept = columns_.from(point_row * across.taps);
  point_kernels(across.points())
      .evaluate[across.taps]({.from = {kept.data, kept.point_step},
                              .to = {to.data, to.point_step},
                              .width = size_,
                              .scales = across_scales_.data()});
}

FilterWriter::FilterWriter(const Tiling& tiling, int64_t rows, int64_t width)
    : tiling_(tiling),
      rows_(rows),
      columns_(tiling.down.points() * tiling.across.taps, rows, width),
      swings_(2, rows, width),
      down_scales_(point_scales(static_cast<int>(tiling.down.points()))),
      across_scales_(point_scales(static_cast<int>(tiling.across.points()))) {
  std::fill_n(swings_.from(0).data, rows * width, 0.0F);
}

void FilterWriter::from_points(int64_t point_row, const PointMatrices& from, bool accumulate) {
  const TiledAxis& down = tiling_.down;
  const TiledAxis& across = tiling_.across;
  const PointMatrices kept = columns_.from(point_row * across.taps);
  const int64_t size = rows_ * kept.row_step;
  float* const swings = swings_.from(accumulate ? 1 : 0).data;
  if (point_row == 0 && accumulate && blocks_ == 1) std::fill_n(swings, size, 0.0F);
  point_kernels(across.points())
      .combine[across.taps]({.from = {from.data, from.point_step},
                             .to = {kept.data, kept.point_step},
                             .width = size,
                             .scales = across_scales_.data(),
                             .accumulate = accumulate,
                             .swings = swings,
                             .swing_gain = point_gain(down.points(), down.taps, point_row) *
                                           std::abs(down_scales_[point_row])});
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
             .scales = down_scales_.data()}));
  }
}

}  // namespace spool::cpu::product
