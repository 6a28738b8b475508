// Copies a matrix into the panels that the register tile reads.
// No guard: a source includes this once for each instruction set.

#include "devices/cpu/gemm/tile.h"
#include "devices/cpu/simd/lanes-inl.h"

#if SPOOL_HAS_SIMD
HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

template <class T>
void pack_rows(const product::Strided<T> from, int64_t rows, int64_t columns,
               const product::Panels<T> to) {
  constexpr int64_t line = product::line_bytes / sizeof(T);
  constexpr int64_t short_row = 16 * line;
  const int64_t rows_ahead = columns <= 2 * line ? 12 : 4;
  const Tag<T> d;
  for (int64_t row = 0; row < rows; ++row) {
    const T* source = from.data + row * from.row_step;
    T* panel = to.data + row * to.row_step;
    // The hardware does not foresee short rows that lie far apart.
    if (columns <= short_row && row + rows_ahead < rows) {
      for (int64_t i = 0; i < columns; i += line) {
        __builtin_prefetch(source + rows_ahead * from.row_step + i);
      }
    }
    for (int64_t column = 0; column < columns; column += to.width, panel += to.panel_step) {
      for_each_vector<T>(std::min(to.width, columns - column),
                         [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
                           hn::StoreU(lanes.load(d, source + column + i), d, panel + i);
                         });
    }
  }
}

/// Transposes up to a square of vectors. Each round sorts even lanes from odd ones, which moves one
/// bit of the lane's index into the vector's.
template <class T>
void pack_square(const T* from, int64_t from_step, int64_t rows, int64_t columns, T* to,
                 int64_t to_step) {
  constexpr int lanes = lane_count<T>;
  const Tag<T> d;
  Vector<T> square[lanes];
  SPOOL_UNROLL
  for (int i = 0; i < lanes; ++i) {
    square[i] = i < columns ? load_first(d, from + i * from_step, rows) : hn::Zero(d);
  }
  SPOOL_UNROLL
  for (int bit = 1; bit < lanes; bit *= 2) {
    Vector<T> sorted[lanes];
    SPOOL_UNROLL
    for (int i = 0; i < lanes / 2; ++i) {
      sorted[i] = hn::ConcatEven(d, square[2 * i + 1], square[2 * i]);
      sorted[i + lanes / 2] = hn::ConcatOdd(d, square[2 * i + 1], square[2 * i]);
    }
    SPOOL_UNROLL
    for (int i = 0; i < lanes; ++i) square[i] = sorted[i];
  }
  SPOOL_UNROLL
  for (int i = 0; i < lanes; ++i) {
    if (i < rows) hn::StoreU(square[i], d, to + i * to_step);
  }
}

/// Packs one vector's width of columns, one element at a time.
template <class T>
void pack_elements(const product::Strided<T>& from, int64_t rows, int64_t columns, T* to,
                   int64_t to_step) {
  for (int64_t row = 0; row < rows; ++row, to += to_step) {
    hn::StoreU(hn::Zero(Tag<T>()), Tag<T>(), to);
    for (int64_t i = 0; i < columns; ++i) {
      to[i] = from.data[row * from.row_step + i * from.column_step];
    }
  }
}

template <class T>
void pack_panels(const product::Strided<T>& from, int64_t rows, int64_t columns,
                 const product::Panels<T>& to) {
  constexpr int64_t lanes = lane_count<T>;
  if (from.column_step == 1) {
    pack_rows(from, rows, columns, to);
    return;
  }
  T* panel = to.data;
  int64_t panel_end = to.width;
  for (int64_t column = 0; column < columns; column += lanes) {
    const T* source = from.data + column * from.column_step;
    if (column == panel_end) {
      panel += to.panel_step;
      panel_end += to.width;
    }
    T* target = panel + (column + to.width - panel_end);
    const int64_t count = std::min(lanes, columns - column);
    if (from.row_step != 1) {
      pack_elements({source, from.row_step, from.column_step}, rows, count, target, to.row_step);
      continue;
    }
    for (int64_t row = 0; row < rows; row += lanes) {
      pack_square(source + row, from.column_step, std::min(lanes, rows - row), count,
                  target + row * to.row_step, to.row_step);
    }
  }
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
