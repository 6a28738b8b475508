// The one-dimensional transforms that Winograd convolution is made of.
//
// Sliding r taps over m + r - 1 inputs is the transpose of multiplying two polynomials, and that
// takes one multiplication at each of n = m + r - 1 points:
//
//   outputs = combine(scales * evaluate(taps) * spread(inputs))
//   taps' gradient = combine(scales * evaluate(outputs' gradient) * spread(inputs))
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "devices/cpu/gemm/tile.h"

namespace spool::cpu::product {

/// One point leaves an axis as it is.
inline constexpr std::array<int, 8> point_counts = {1, 4, 5, 6, 7, 8, 9, 10};
inline constexpr int most_points = point_counts.back();
inline constexpr int64_t longest_tile = 7;

/// The points are each of these with its negative, then 0 if their count is even, then infinity.
/// Among short binary fractions, these amplify rounding errors least.
constexpr std::array<double, 4> positive_points(int64_t points) {
  switch (points) {
    case 4: return {1};
    case 5: return {0.4375, 1.25};
    case 6: return {0.6875, 1.5};
    case 7: return {0.3125, 0.875, 1.625};
    case 8: return {0.5, 1, 2};
    case 9: return {0.25, 0.6875, 1.125, 2};
    case 10: return {0.5, 0.75, 1.25, 2.25};
    default: return {};
  }
}

/// About how many times larger a transform with this many points makes rounding errors.
constexpr double error_growth(int64_t points) {
  constexpr std::array<double, most_points + 1> growth = {0,   1,   0,   0,  1.3, 1.8,
                                                          2.7, 4.1, 6.8, 11, 18};
  return growth[points];
}

/// Any point but the last, which is infinity.
constexpr double point_at(int64_t points, int64_t i) {
  return i == points - 2 && i % 2 == 0 ? 0 : positive_points(points)[i / 2] * (i % 2 == 0 ? 1 : -1);
}

/// The largest factor by which combining to `terms` terms multiplies point i.
constexpr float point_gain(int64_t points, int64_t terms, int64_t i) {
  double power = 1;
  for (int j = 1; j < terms && i < points - 1; ++j) power *= point_at(points, i - i % 2);
  return static_cast<float>(std::max(power, 1.0));
}

/// The reciprocal denominators of Lagrange's interpolation formula.
constexpr std::array<float, most_points> point_scales(int points) {
  const auto point = [&](int i) { return point_at(points, i); };
  std::array<float, most_points> scales = {};
  for (int i = 0; i < points - 1; ++i) {
    double product = 1;
    for (int j = 0; j < points - 1; ++j) product *= j == i ? 1 : point(i) - point(j);
    scales[i] = static_cast<float>(1 / product);
  }
  scales[points - 1] = 1;
  return scales;
}

/// Term j of line i of row r is a run of channels that starts at
/// data + r * row_step + i * line_step + j * term_step.
template <class T>
struct Terms {
  T* data;
  int64_t term_step;
  int64_t line_step = 0;
  int64_t row_step = 0;
};

/// Transforms `rows` times `lines` lines of `width` channels. The side that holds points is scratch
/// memory with whole vectors. On the other side only the `present` terms exist, and `data` points
/// at the first of those: the rest read as 0. Combining writes all terms.
struct Transform {
  Terms<const float> from;
  Terms<float> to;
  int64_t rows = 1;
  int64_t lines = 1;
  int64_t width;
  Span present = {0, most_points};
  const float* scales = nullptr;  ///< One for each point. Not for spread.
  bool accumulate = false;        ///< For combine.
  /// For combine on whole vectors: [lines, width]. The points' magnitudes, times their gains and
  /// that of their row, are added to it.
  float* swings = nullptr;
  const float* row_gains = nullptr;
};

/// Tiles that lie side by side, and still need combining down their columns of pixels.
struct UnfinishedTiles {
  Terms<const float> from;  ///< Its lines are whole vectors, with no gaps.
  Terms<float> to;
  const float* swings;  ///< A line for each tile.
  int64_t rows;
  int64_t pixels;       ///< Of all tiles together.
  int64_t tile_pixels;  ///< The last tile may have fewer.
  int64_t channels;
  Epilogue<float> epilogue;
};

using TransformKernel = void (*)(const Transform&);
/// Stores the pixels whose largest channel is not drowned by their tile's largest swing. Lists the
/// others as pixel * most_points + row, and returns their count.
using FinishingKernel = int64_t (*)(const UnfinishedTiles& tiles, int16_t* drowned);

/// One instruction set's routines for n points.
struct PointKernels {
  TransformKernel spread;                             ///< n terms to n points.
  std::array<TransformKernel, most_points> evaluate;  ///< [k]: k terms to n points.
  std::array<TransformKernel, most_points> combine;   ///< [k]: n points to k terms.
  std::array<FinishingKernel, most_points> finish;    ///< [k]: likewise, up to the longest tile.
};

/// `points` is one of point_counts. k is from 2 to n - 1, or 1 if n is.
const PointKernels& point_kernels(int64_t points);

}  // namespace spool::cpu::product
