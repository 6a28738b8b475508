// The matrix products at Winograd's points. They are many, dense and often tiny, so one call of a
// register tile covers all points, and needs no tables of offsets.
#pragma once

#include "devices/cpu/gemm/lookahead.h"

namespace spool::cpu::product {

/// A matrix for each point, whose rows are whole vectors.
struct PointMatrices {
  float* data;
  int64_t row_step;
  int64_t point_step;

  PointMatrices from(int64_t point, int64_t row = 0, int64_t column = 0) const {
    return {data + point * point_step + row * row_step + column, row_step, point_step};
  }
};

/// At each point, result[rows, columns] = left[rows, depth] * right[depth, columns].
struct PointProducts {
  int64_t points;
  int64_t rows;
  int64_t columns;  ///< Whole vectors.
  int64_t depth;
  PointMatrices left;
  bool left_is_transposed = false;
  PointMatrices right;  ///< Its first panel.
  int64_t panel_width;
  int64_t panel_step;
  PointMatrices result;
  bool accumulate = false;
  Lookahead* lookaheads;  ///< Two, which advance once for each register tile.
};

void multiply_at_points(const PointProducts& products);

}  // namespace spool::cpu::product
