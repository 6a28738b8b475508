// Takes blocks of images and filters to Winograd's points and back.
//
// Images go one strip of tiles at a time, so that the half-way values stay in the nearest cache.
// Filters keep theirs, and go across one row of points at a time, so that only this row's matrices
// need room.
#pragma once

#include <vector>

#include "core/memory/memory.h"
#include "devices/cpu/gemm/tile.h"
#include "devices/cpu/winograd/pieces.h"
#include "devices/cpu/winograd/products.h"
#include "devices/cpu/winograd/tiling.h"
#include "devices/cpu/winograd/transform.h"

namespace spool::cpu::product {

/// Room for this many floats, spaced so that neighbours do not compete for the cache's sets.
int64_t spaced_out(int64_t floats);

/// Scratch memory for `count` matrices.
class MatrixStack {
 public:
  MatrixStack(int64_t count, int64_t rows, int64_t row_step);

  PointMatrices from(int64_t matrix, int64_t row = 0) const {
    return {memory_.data() + matrix * step_ + row * row_step_, row_step_, step_};
  }

 private:
  int64_t row_step_;
  int64_t step_;
  detail::Scratch<float> memory_;
};

template <class T>
struct Images {
  T* data;
  ImageSteps steps;

  T* at(int64_t image, int64_t plane, int64_t row, int64_t pixel) const {
    return data + image * steps.image + plane * steps.plane + row * steps.row + pixel * steps.pixel;
  }
};

struct Pixel {
  int64_t image;
  int64_t plane;
  int64_t row;
  int64_t pixel;
};

/// Gives matrices of [tiles, channels].
class ImageReader {
 public:
  enum class Side : uint8_t { inputs, outputs };

  /// A `width` here and below is the most channels, in whole vectors.
  ImageReader(const Tiling& tiling, Side side, int64_t most_tiles, int64_t width);

  void to_points(Images<const float> images, Span tiles, Span channels,
                 const PointMatrices& to) const;

 private:
  /// The terms that one tile reads along an axis.
  struct Reach {
    int64_t extent;
    int64_t shift;
    int64_t terms;
    TransformKernel kernel;

    Reach(const TiledAxis& axis, Side side);
  };

  const Tiling& tiling_;
  Reach depth_;
  Reach down_;
  Reach across_;
  MatrixStack columns_;
};

/// Takes matrices of [tiles, channels].
class ImageWriter {
 public:
  /// Each product has added up `summed` terms in one go.
  ImageWriter(const Tiling& tiling, int64_t most_tiles, int64_t width, int64_t summed);

  /// The bias starts at channel 0. Leaves out the pixels that are drowned, and returns them.
  std::vector<Pixel> from_points(const PointMatrices& from, Span tiles, Span channels,
                                 Images<float> images, Epilogue<float> epilogue) const;

 private:
  const Tiling& tiling_;
  MatrixStack columns_;  ///< A row of points in each, and then the swings.
  std::array<float, most_points> row_gains_;
};

/// A matrix for each tap.
template <class T>
struct TapMatrices {
  T* data;
  int64_t step_down;
  int64_t step_across;
  int64_t row_step;
  int64_t column_step = 1;

  T* at(int64_t down, int64_t across, int64_t row, int64_t column) const {
    return data + down * step_down + across * step_across + row * row_step + column * column_step;
  }
};

/// Gives matrices of [rows, width] with no gaps, which are panels for the register tile.
class FilterReader {
 public:
  FilterReader(const Tiling& tiling, int64_t most_rows, int64_t width);

  void read(const TapMatrices<const float>& filter, Span rows, Span columns);
  void to_points(int64_t point_row, const PointMatrices& to) const;

 private:
  const Tiling& tiling_;
  MatrixStack taps_;
  MatrixStack columns_;
  int64_t size_ = 0;
};

/// Takes matrices of [rows, width] with no gaps.
class FilterWriter {
 public:
  FilterWriter(const Tiling& tiling, int64_t rows, int64_t width);

  void from_points(int64_t point_row, const PointMatrices& from, bool accumulate);
  /// The filter's columns are adjacent. `swings` has one tap, which stands for all.
  void write(const TapMatrices<float>& filter, const TapMatrices<float>& swings, int64_t first_row,
             Span columns) const;

 private:
  const Tiling& tiling_;
  int64_t rows_;
  int64_t blocks_ = 0;
  MatrixStack columns_;
  MatrixStack swings_;  ///< Of all blocks of tiles, and of the present one.
};

}  // namespace spool::cpu::product
