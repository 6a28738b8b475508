// One step of a product: two panels in shared memory, and a warp's arithmetic on them.
#pragma once

#include <cmath>

#include "devices/cuda/kernels/executor/block.h"
#include "devices/cuda/kernels/pack.h"

namespace spool::cuda {

/// `depth` terms of `length` rows or columns, lying the way round that they do in global memory.
template <int panel_length, int panel_depth, bool has_adjacent_terms>
struct Panel {
  static constexpr int length = panel_length;
  static constexpr int depth = panel_depth;
  static constexpr bool adjacent_terms = has_adjacent_terms;
  /// The extra pack puts neighbouring lines in different banks.
  static constexpr int line = (adjacent_terms ? depth : length) + lanes;

  alignas(Floats) float values[(adjacent_terms ? length : depth) * line];

  SPOOL_HD static int offset(int index, int term) {
    return adjacent_terms ? index * line + term : term * line + index;
  }

  /// The `i`th index of one of `readers` threads, laid out so that they read whole packs.
  template <int readers>
  SPOOL_HD static int index_of(int reader, int i) {
    return adjacent_terms ? i * readers + reader
                          : (i / lanes * readers + reader) * lanes + i % lanes;
  }

  /// Four terms from `term` on, for each of a reader's first `count` indices after `first`.
  template <int readers, int count>
  SPOOL_HD std::array<Floats, count> read(int first, int reader, int term) const {
    std::array<Floats, count> terms;
    SPOOL_UNROLL_ALL
    for (int i = 0; i < count; ++i) {
      const int index = first + index_of<readers>(reader, adjacent_terms ? i : i / lanes * lanes);
      const int at = offset(index, adjacent_terms ? term : term + i % lanes);
      const Floats pack = *reinterpret_cast<const Floats*>(values + at);
      if constexpr (adjacent_terms) {
        terms[i] = pack;
      } else {
        SPOOL_UNROLL_ALL
        for (int k = 0; k < lanes; ++k) terms[i / lanes * lanes + k].lane[i % lanes] = pack.lane[k];
      }
    }
    return terms;
  }
};

/// Where a warp's share of the product starts in the panels, and one thread's place in the warp.
struct WarpSeat {
  int row;
  int column;
  int term;
  int lane;
};

/// A warp's threads are eight down and four across, and each sums `rows` by `columns` results.
template <class Left, class Right, int rows, int columns>
struct WarpTile {
  static constexpr int terms = lanes;

  // Shared memory serves a pack in half the time when the lanes that share it are 1 or 2 apart.
  SPOOL_HD static int down(int lane) { return (lane >> 1 & 1) | (lane >> 2 & 6); }
  SPOOL_HD static int across(int lane) { return (lane & 1) | (lane >> 1 & 2); }

  SPOOL_HD static int row(WarpSeat seat, int i) {
    return seat.row + Left::template index_of<8>(down(seat.lane), i);
  }
  SPOOL_HD static int column(WarpSeat seat, int j) {
    return seat.column + Right::template index_of<4>(across(seat.lane), j);
  }

  SPOOL_HD static void add(const Left& left, const Right& right, WarpSeat seat, int term,
                           float (&sums)[rows][columns]) {
    const auto a = left.template read<8, rows>(seat.row, down(seat.lane), term);
    const auto b = right.template read<4, columns>(seat.column, across(seat.lane), term);
    SPOOL_UNROLL_ALL
    for (int k = 0; k < terms; ++k) {
      SPOOL_UNROLL_ALL
      for (int i = 0; i < rows; ++i) {
        SPOOL_UNROLL_ALL
        for (int j = 0; j < columns; ++j) {
          sums[i][j] = std::fma(a[i].lane[k], b[j].lane[k], sums[i][j]);
        }
      }
    }
  }
};

}  // namespace spool::cuda
