// The SIMD routines with which the guard weighs results against their rounding errors.
#pragma once

#include <cstdint>

#include "devices/cpu/gemm/grid.h"

namespace spool::cpu::product {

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
  /// Adds independent swings, which grow as the root of the sum of their squares. Clears `from`.
  void (*add_swings)(float* from, int64_t count, float* to);
  /// Also adds 1 to the count of each column whose element is drowned.
  Drowned (*count_drowned)(const float* values, const float* swings, int64_t columns,
                           float* column_counts);
};

const MagnitudeKernels& magnitude_kernels();

}  // namespace spool::cpu::product
