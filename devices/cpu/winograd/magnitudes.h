// The SIMD routines with which the guard weighs results against their rounding errors.
#pragma once

#include <cstdint>

#include "devices/cpu/gemm/tile.h"

namespace spool::cpu::product {

/// Rows of pixels, whose channels are adjacent.
struct PixelRows {
  float* data;
  int64_t row_step;
  int64_t pixel_step;
};

/// Tiles that lie side by side, and lack only their epilogue.
struct FinishedTiles {
  PixelRows values;
  PixelRows to;         ///< The same as `values` if there is no epilogue.
  const float* swings;  ///< A row of whole vectors for each tile.
  int64_t rows;
  int64_t pixels;       ///< Of all tiles together.
  int64_t tile_pixels;  ///< The last tile may have fewer.
  int64_t channels;
  Epilogue<float> epilogue;
};

/// How many elements of a row are drowned, and the highest level that drowns one.
struct Drowned {
  float count;
  float level;
};

/// A result's *swing* is the sum of the magnitudes that the transforms add up to get it, so its
/// rounding error is a few units in the last place of the swing. A result is *drowned* if it lies
/// below this share of its swing, or if the swing is not finite.
inline constexpr float drowning_share = 1.0F / 4096;

/// One instruction set's routines.
struct MagnitudeKernels {
  /// NaN if there is one.
  float (*largest)(const float* values, int64_t count);
  /// Whether a window of pixels holds only zeros.
  bool (*is_blank)(const float* corner, Grid::Axis rows, Grid::Axis pixels, int64_t channels);
  /// Stores the pixels whose largest channel is not drowned by their tile's largest swing. Lists
  /// the others as row * pixels + pixel, and returns their count.
  int64_t (*store_clear_pixels)(const FinishedTiles& tiles, int16_t* drowned);
  /// Adds independent swings, which grow as the root of the sum of their squares. Clears `from`.
  void (*add_swings)(float* from, int64_t count, float* to);
  /// Also adds 1 to the count of each column whose element is drowned.
  Drowned (*count_drowned)(const float* values, const float* swings, int64_t columns,
                           float* column_counts);
};

const MagnitudeKernels& magnitude_kernels();

}  // namespace spool::cpu::product
