// How Winograd convolution cuts images into tiles, and its work into blocks.
#pragma once

#include <array>

#include "devices/cpu/gemm/grid.h"
#include "devices/kernels/conv.h"

namespace spool::cpu::product {

inline constexpr int64_t most_block_tiles = 144;
/// The depth of one of Winograd's products: for the filter gradient, and for the other passes.
inline constexpr int64_t most_summed_tiles = 64;
inline constexpr int64_t most_summed_channels = 256;

/// An axis with stride 1. Outputs that lie a dilation apart form a sub-grid, on which the filter is
/// dense; each sub-grid is cut into tiles.
struct TiledAxis {
  int64_t input;
  int64_t output;
  int64_t taps;
  int64_t dilation;
  int64_t pad_before;
  int64_t tile;  ///< How many outputs a tile has.

  /// The input gradient is the convolution of dy with the flipped filter.
  static TiledAxis of(const kernels::WindowAxis& axis, kernels::ConvPass pass, int64_t tile) {
    if (pass != kernels::ConvPass::input_grad) {
      return {axis.input, axis.output, axis.size, axis.dilation, axis.pad_before, tile};
    }
    return {axis.output, axis.input, axis.size, axis.dilation, axis.span() - 1 - axis.pad_before,
            tile};
  }

  int64_t points() const { return tile + taps - 1; }
  int64_t subgrids() const { return std::min(dilation, output); }
  int64_t subgrid_tiles() const { return divide_up(output, dilation * tile); }
  int64_t tiles() const { return subgrids() * subgrid_tiles(); }
};

/// Tiles that lie side by side in one sub-grid. `top` and `left` place its first output.
struct Strip {
  int64_t image;
  int64_t plane;
  int64_t top;
  int64_t left;
  Span tiles;  ///< Counted from the start of the span that it is part of.
};

/// Numbers the tiles of all images.
struct Tiling {
  int64_t images;
  TiledAxis depth;  ///< It has one tap.
  TiledAxis down;
  TiledAxis across;

  static Tiling of(const kernels::Conv& conv, int64_t tile_down, int64_t tile_across) {
    const auto& axes = conv.window.axes;
    return {conv.window.batch, TiledAxis::of(axes[0], conv.pass, 1),
            TiledAxis::of(axes[1], conv.pass, tile_down),
            TiledAxis::of(axes[2], conv.pass, tile_across)};
  }

  int64_t tiles() const { return images * depth.output * down.tiles() * across.tiles(); }
  int64_t points() const { return down.points() * across.points(); }
  int64_t taps() const { return down.taps * across.taps; }

  template <class Body>
  void for_each_strip(Span span, const Body& body) const {
    const std::array<int64_t, 5> extents = {depth.output, down.subgrids(), down.subgrid_tiles(),
                                            across.subgrids(), across.subgrid_tiles()};
    std::array<int64_t, 5> at = {};
    int64_t image = span.first;
    for (int i = 4; i >= 0; --i) at[i] = take_digit(image, extents[i]);
    for (int64_t done = 0; done < span.count;) {
      const int64_t count = std::min(span.count - done, extents[4] - at[4]);
      body(Strip{image,
                 at[0],
                 at[1] + at[2] * down.tile * down.dilation,
                 at[3] + at[4] * across.tile * across.dilation,
                 {done, count}});
      done += count;
      at[4] = 0;
      int i = 3;
      for (; i >= 0 && ++at[i] == extents[i]; --i) at[i] = 0;
      if (i < 0) ++image;
    }
  }
};

/// The sizes of the blocks that a task of a Winograd convolution works on.
struct WinogradBlocking {
  int64_t tiles;
  int64_t inputs;
  int64_t outputs;
  int64_t panel_width;
  /// Filter gradient only: the tiles that one partial result sums over.
  int64_t chunk = 0;
  /// Other passes only: which operands are transformed once for all tasks, not by each.
  bool shares_filter = false;
  bool shares_images = false;
};

/// `inputs` are one group's channels of operand `a`, and `outputs` those of the other images.
WinogradBlocking choose_winograd_blocking(const kernels::Conv& conv, const Tiling& tiling,
                                          int64_t inputs, int64_t outputs);

}  // namespace spool::cpu::product
