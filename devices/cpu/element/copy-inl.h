// Copies and transposes of unsigned integers. Part of element_routines.cpp.

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

/// From three planes. The last vector may overlap the one before it.
template <class T>
void interleave_colours(TileInput x, TileOutput y) {
  const Tag<T> d;
  for (int64_t next = 0; next < y.rows; next += lane_count<T>) {
    const int64_t row = HWY_MIN(next, y.rows - lane_count<T>);
    const T* from = static_cast<const T*>(x.data) + row;
    hn::StoreInterleaved3(hn::LoadU(d, from), hn::LoadU(d, from + x.stride),
                          hn::LoadU(d, from + 2 * x.stride), d, row_of<T>(y, row));
  }
}

/// For a tile too thin for vectors, such as an image's three colours. It goes along the long side,
/// a stretch at a time so that the lines stay in the nearest cache.
template <class T>
void copy_thin_tile(TileInput x, TileOutput y) {
  constexpr int64_t stretch = 256;
  if (y.count == 3 && y.row_stride == 3 && x.row_stride == 1 && y.rows >= lane_count<T>)
    return interleave_colours<T>(x, y);
  const bool is_wide = y.count > y.rows;
  const int64_t length = is_wide ? y.count : y.rows;
  const int64_t from_step = is_wide ? x.stride : x.row_stride;
  const int64_t to_step = is_wide ? 1 : y.row_stride;
  for (int64_t start = 0; start < length; start += stretch) {
    const int64_t stop = HWY_MIN(start + stretch, length);
    for (int64_t line = 0; line < HWY_MIN(y.rows, y.count); ++line) {
      const T* from = static_cast<const T*>(x.data) + line * (is_wide ? x.row_stride : x.stride);
      T* to = static_cast<T*>(y.data) + line * (is_wide ? y.row_stride : 1);
#pragma GCC unroll 4
      for (int64_t i = start; i < stop; ++i) to[i * to_step] = from[i * from_step];
    }
  }
}

/// For contiguous rows that are a move or two each.
template <class T, int count>
void copy_short_rows(TileInput x, TileOutput y) {
#pragma GCC unroll 4
  for (int64_t row = 0; row < y.rows; ++row) {
    const T* from = static_cast<const T*>(x.data) + row * x.row_stride;
    prefetch(from, prefetch_distance);
    std::memcpy(row_of<T>(y, row), from, count * sizeof(T));
  }
}

/// For contiguous rows with gaps between them, of which the CPU's own prefetcher loses track.
template <class T>
void copy_spaced_rows(TileInput x, TileOutput y, int64_t rows_ahead) {
  const int64_t x_lead = rows_ahead * x.row_stride * int64_t{sizeof(T)};
  const int64_t y_lead = rows_ahead * y.row_stride * int64_t{sizeof(T)};
  const T* from = static_cast<const T*>(x.data);
  T* to = static_cast<T*>(y.data);
  for (int64_t row = 0; row < y.rows; ++row, from += x.row_stride, to += y.row_stride) {
    write_row(to, y.count, y.stream, [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
      prefetch(from + i, x_lead);
      if (!y.stream) prefetch(to + i, y_lead);
      return lanes.load(Tag<T>(), from + i);
    });
  }
}

template <class T>
void copy_thin_rows(TileInput x, TileOutput y) {
  if (x.stride == 1 && y.count == 2) return copy_short_rows<T, 2>(x, y);
  if (x.stride == 1 && y.count == 3) return copy_short_rows<T, 3>(x, y);
  if (x.stride == 1 && y.count == 4) return copy_short_rows<T, 4>(x, y);
  copy_thin_tile<T>(x, y);
}

template <class T>
void copy_tile(TileInput x, TileOutput y) {
  if (y.count <= thin_side) return copy_thin_rows<T>(x, y);
  const int64_t row_bytes = y.count * sizeof(T);
  const int64_t rows_ahead = prefetch_distance / 2 / HWY_MAX(row_bytes, cache_line / 2);
  if (x.stride == 1 && rows_ahead > 1 && y.rows > rows_ahead) {
    return copy_spaced_rows<T>(x, y, rows_ahead);
  }
  for (int64_t row = 0; row < y.rows; ++row) {
    T* to = row_of<T>(y, row);
    if (x.stride == 0 || x.stride == 1) {
      const OperandRow<T> from(x, row);
      write_row(to, y.count, y.stream,
                [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA { return from.load(i, lanes); });
      continue;
    }
    const T* from = static_cast<const T*>(x.data) + row * x.row_stride;
    int64_t i = 0;
    for (; x.stride == -1 && i + lane_count<T> <= y.count; i += lane_count<T>) {
      const Tag<T> d;
      hn::StoreU(hn::Reverse(d, hn::LoadU(d, from - i - (lane_count<T> - 1))), d, to + i);
    }
    for (; i < y.count; ++i) to[i] = from[i * x.stride];
  }
}

/// Parting even lanes from odd ones rotates the bits of an element's place in the square by one.
/// Half a full rotation swaps row and column.
template <class T>
HWY_INLINE void transpose_square(Vector<T> (&rows)[lane_count<T>]) {
  constexpr int side = lane_count<T>;
  SPOOL_UNROLL for (int done = 1; done < side; done *= 2) {
    Vector<T> parted[side];
    SPOOL_UNROLL for (int i = 0; i < side / 2; ++i) {
      parted[i] = hn::ConcatEven(Tag<T>(), rows[2 * i + 1], rows[2 * i]);
      parted[i + side / 2] = hn::ConcatOdd(Tag<T>(), rows[2 * i + 1], rows[2 * i]);
    }
    SPOOL_UNROLL for (int i = 0; i < side; ++i) rows[i] = parted[i];
  }
}

template <class T>
void transpose_tile(TileInput x, TileOutput y, int64_t x_lead, int64_t y_lead) {
  if (HWY_MIN(y.rows, y.count) <= thin_side) return copy_thin_tile<T>(x, y);
  constexpr int side = lane_count<T>;
  const auto move_square = [&](int64_t row, int64_t column, int64_t rows, int64_t columns,
                               auto down, auto across) SPOOL_SIMD_LAMBDA {
    const T* from = static_cast<const T*>(x.data) + column * x.stride + row;
    Vector<T> square[side];
    SPOOL_UNROLL for (int i = 0; i < side; ++i) {
      if (i < columns) prefetch(from + i * x.stride, x_lead);
      if (i < rows) prefetch(row_of<T>(y, row + i) + column, y_lead);
    }
    SPOOL_UNROLL for (int i = 0; i < side; ++i) {
      square[i] = i < columns ? down.load(Tag<T>(), from + i * x.stride) : hn::Zero(Tag<T>());
    }
    transpose_square<T>(square);
    SPOOL_UNROLL for (int i = 0; i < side; ++i) {
      if (i < rows) across.store(square[i], Tag<T>(), row_of<T>(y, row + i) + column);
    }
  };
  for (int64_t row = 0; row < y.rows; row += side) {
    const int64_t rows = HWY_MIN(side, y.rows - row);
    for (int64_t column = 0; column < y.count; column += side) {
      const int64_t columns = HWY_MIN(side, y.count - column);
      if (rows == side && columns == side) {
        move_square(row, column, side, side, AllLanes{}, AllLanes{});
      } else {
        move_square(row, column, rows, columns, FirstLanes{rows}, FirstLanes{columns});
      }
    }
  }
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
