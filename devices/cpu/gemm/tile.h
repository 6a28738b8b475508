// The SIMD code under every product: the register tile, and the routines that feed it.
#pragma once

#include <cstdint>
#include <limits>

#include "devices/cpu/gemm/grid.h"
#include "devices/cpu/gemm/lookahead.h"

namespace spool::cpu::product {

inline constexpr int column_run = 4;

/// A matrix whose element (i, j) lies at data[rows[i] + columns[j]]. That describes a plain matrix,
/// its transpose, and the patches of an image without copying them.
template <class T>
struct Gathered {
  const T* data;
  const int64_t* rows;
  const int64_t* columns;
  /// Whether the columns come in runs of `column_run` adjacent ones, but for fewer at the end.
  bool has_column_runs = false;
  int64_t usual_row_step = 0;  ///< From most rows to the next.
};

/// A matrix whose element (i, j) lies at data[i * row_step + j * column_step].
template <class T>
struct Strided {
  const T* data;
  int64_t row_step;
  int64_t column_step;
};

/// A matrix cut into panels of `width` columns, which is a whole number of vectors. Element (i, j)
/// of panel p lies at data[p * panel_step + i * row_step + j]. The last panel is read in whole
/// vectors too.
template <class T>
struct Panels {
  T* data;
  int64_t width;
  int64_t row_step;
  int64_t panel_step;

  /// What is left from `row` and `column` on. `column` starts a panel.
  Panels from(int64_t row, int64_t column) const {
    return {data + column / width * panel_step + row * row_step, width, row_step, panel_step};
  }
  Panels<const T> read_only() const { return {data, width, row_step, panel_step}; }
};

/// What happens to a sum on its way to memory, in this order.
template <class T>
struct Epilogue {
  const T* bias = nullptr;  ///< One for each column.
  bool accumulate = false;  ///< Adds what the result holds.
  bool relu = false;
  T ceiling = std::numeric_limits<T>::infinity();  ///< For the relu.
};

/// From this depth on, a tile fetches its own part of the result while it multiplies.
inline constexpr int64_t deep_block = 128;

/// result[rows, columns] = left[rows, depth] * right[depth, columns], small enough for the cache.
template <class T>
struct Block {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  Gathered<T> left;
  Panels<const T> right;
  T* result;
  const int64_t* result_rows;  ///< The offset of each row. Columns are adjacent.
  Epilogue<T> epilogue = {};
  /// Null, or two that the tiles advance as they go.
  Lookahead* lookaheads = nullptr;
};

/// It takes eight sums to hide the latency of two multipliers. The widest tile has registers for
/// six rows only.
constexpr int rows_of_tile(int64_t vectors, int64_t most_vectors) {
  return vectors == most_vectors ? 6 : 8;
}

/// One instruction set's routines.
template <class T>
struct TileKernels {
  int64_t lanes;
  int64_t tile_vectors;  ///< Of the widest tile.
  /// The second-level cache that every CPU with this instruction set can be expected to have. It
  /// decides where sums are cut, so that their bits are the same on all of them.
  int64_t cache_bytes;

  void (*multiply)(const Block<T>& block);
  /// Fills the last vector of each row with zeros.
  void (*pack)(const Strided<T>& from, int64_t rows, int64_t columns, const Panels<T>& to);
  /// Adds up `count` rows that lie `step` apart, in order.
  void (*sum_rows)(const T* from, int64_t count, int64_t step, int64_t columns, T* to,
                   const Epilogue<T>& epilogue);
  /// The dot product of `vector` with each of `count` rows that lie `step` apart.
  void (*dot_rows)(const T* from, int64_t count, int64_t step, int64_t columns, const T* vector,
                   T* to);

  int64_t tile_rows(int64_t panel_width) const {
    return rows_of_tile(panel_width / lanes, tile_vectors);
  }

  /// The widest panel that a tile holds, unless narrower ones come out more even.
  int64_t panel_width(int64_t columns) const {
    const int64_t vectors = divide_up(columns, lanes);
    const int64_t widest = tile_vectors == 4 && vectors % 4 != 0 ? 3 : tile_vectors;
    return lanes * even_part(vectors, divide_up(vectors, widest));
  }
};

/// For the best instruction set of this CPU. Null if it has none that Spool was built for.
template <class T>
const TileKernels<T>* tile_kernels();
template <>
const TileKernels<float>* tile_kernels();
template <>
const TileKernels<double>* tile_kernels();

}  // namespace spool::cpu::product
