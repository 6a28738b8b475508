// The SIMD routines with which the guard weighs results against their rounding errors.
#pragma once

#include <cstdint>

#include "devices/cpu/gemm/grid.h"

namespace spool::cpu::product {

/// One tap of a filter gradient. The swings are [rows, columns].
struct SwungSums {
  const float* values;
  int64_t row_step;
  const float* swings;
  int64_t rows;
  int64_t columns;
  float harmless_level;
};

/// A result's *swing* is the sum of the magnitudes that the transforms add up to get it, so its
/// rounding error is a few units in the last place of the swing. A result is *drowned* if it lies
/// below this share of its swing, or if the swing is not finite.
inline constexpr float drowning_share = 1.0F / 4096;

inline constexpr int64_t sample_count = 64;

/// One instruction set's routines.
struct MagnitudeKernels {
  /// NaN if there is one.
  float (*largest)(const float* values, int64_t count);
  /// Sorts sample_count values that are 0 or more.
  void (*sort)(const float* values, float* sorted);
  /// Whether a window of pixels holds only zeros.
  bool (*is_blank)(const float* corner, Grid::Axis rows, Grid::Axis pixels, int64_t channels);
  /// Adds independent swings, which grow as the root of the sum of their squares. Clears `from`.
  void (*add_swings)(float* from, int64_t count, float* to);
  /// Counts each row's drowned sums, and adds to each column's count. A row has them all if one
  /// lies below a level that is not harmless.
  void (*count_drowned)(const SwungSums& sums, float* row_counts, float* column_counts);
};

const MagnitudeKernels& magnitude_kernels();

}  // namespace spool::cpu::product
