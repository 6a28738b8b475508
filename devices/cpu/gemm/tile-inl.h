// The register tile that matmul, direct convolution and Winograd convolution share.
// No guard: a source includes this once for each instruction set.

#include "devices/cpu/gemm/tile.h"
#include "devices/cpu/simd/lanes-inl.h"

#if SPOOL_HAS_SIMD
HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

// The sums, one row of the right operand and one left element must all fit in registers.
inline constexpr bool has_32_registers = HWY_ARCH_ARM_A64 || HWY_TARGET <= HWY_AVX3;
inline constexpr int tile_vectors = has_32_registers ? 4 : 2;

inline constexpr int64_t cache_bytes = (lane_count<float> >= 16 ? 1024 : 512) * 1024;

/// Which of a band's elements lie side by side. Those are reached without an index register, which
/// saves instructions. That counts when the core's other hardware thread is busy too.
enum class Adjacent : uint8_t { nothing, down, across };

/// The `rows` rows of the left operand that a tile reads.
template <class T, int rows, Adjacent adjacent>
class Band {
 public:
  HWY_INLINE Band(const product::Gathered<T>& left, int64_t first_row) {
    SPOOL_UNROLL
    for (int r = 0; r < rows; ++r) starts_[r] = left.data + left.rows[first_row + r];
  }

  /// Calls `step(element)` for each column in a list of offsets. `element(r)` reads its row r.
  template <class Step>
  HWY_INLINE void for_each_column(const int64_t* offset, const int64_t* end, const Step& step) {
    if constexpr (adjacent == Adjacent::down) {
#pragma GCC unroll 2
      for (; offset != end; ++offset) {
        const T* column = opaque(starts_[0] + *offset);
        step([&](int r) SPOOL_SIMD_LAMBDA { return column[r]; });
      }
    } else if constexpr (adjacent == Adjacent::across) {
      for (; end - offset >= product::column_run; offset += product::column_run) {
        const int64_t move = *offset - std::exchange(moved_, *offset);
        SPOOL_UNROLL
        for (int r = 0; r < rows; ++r) starts_[r] = opaque(starts_[r] + move);
        SPOOL_UNROLL
        for (int i = 0; i < product::column_run; ++i) {
          step([&](int r) SPOOL_SIMD_LAMBDA { return starts_[r][i]; });
        }
      }
    }
    for (; offset != end; ++offset) {
      step([&](int r) SPOOL_SIMD_LAMBDA { return starts_[r][*offset - moved_]; });
    }
  }

 private:
  const T* starts_[rows];
  int64_t moved_ = 0;
};

/// The tile's arithmetic on f32 and f64. bf16/vectors-inl.h describes the other kind.
struct PlainInstructions {
  template <class V>
  static HWY_INLINE V add_products(V sums, V left, V right) {
    return hn::MulAdd(left, right, sums);
  }
};

/// A matrix of `rows` by `vectors` sums, held in registers.
template <class T, class Instructions, int rows, int vectors>
class Tile {
 public:
  /// Covers whole bands of `rows`, and panels that all have `vectors`.
  static HWY_NOINLINE void run(const product::Block<T>& block, product::Span bands,
                               product::Span columns, const T* first_panel) {
    // Low tiles cover only edges, and are not worth more code. It pays on AVX-512 alone.
    constexpr bool minds_adjacency = rows >= 6 && lane_count<float> >= 16;
    for (int64_t row = bands.first; row < bands.end(); row += rows) {
      if (minds_adjacency && block.left.has_column_runs) {
        run_band<Adjacent::across>(block, row, columns, first_panel);
      } else if (minds_adjacency && are_adjacent(block.left.rows + row)) {
        run_band<Adjacent::down>(block, row, columns, first_panel);
      } else {
        run_band<Adjacent::nothing>(block, row, columns, first_panel);
      }
    }
  }

 private:
  // An implicit constructor would not be compiled for the instruction set, as NEON's vectors need.
  HWY_INLINE Tile() {}

  static constexpr int64_t lanes = lane_count<T>;
  static constexpr int last = vectors - 1;

  static HWY_INLINE bool are_adjacent(const int64_t* offsets) {
    SPOOL_UNROLL
    for (int r = 1; r < rows; ++r) {
      if (offsets[r] != offsets[0] + r) return false;
    }
    return true;
  }

  /// The band stays in the first-level cache while the panels stream past.
  template <Adjacent adjacent>
  static HWY_INLINE void run_band(const product::Block<T>& block, int64_t row,
                                  product::Span columns, const T* panel) {
    Band<T, rows, adjacent> band(block.left, row);
    for (int64_t column = columns.first; column < columns.end(); column += vectors * lanes) {
      const int64_t last_lanes = columns.end() - column - last * lanes;
      if (block.depth >= product::deep_block && block.lookaheads) fetch_result(block, row, column);
      Tile tile;
      tile.start(block.epilogue.bias, column, last_lanes);
      tile.multiply(block, band, panel);
      if (HWY_LIKELY(last_lanes >= lanes)) {
        tile.finish(block, row, column, AllLanes{});
      } else {
        tile.finish(block, row, column, FirstLanes{last_lanes});
      }
      panel += block.right.panel_step;
    }
  }

  static HWY_INLINE void fetch_result(const product::Block<T>& block, int64_t row, int64_t column) {
    SPOOL_UNROLL
    for (int r = 0; r < rows; ++r) {
      const T* from = block.result + block.result_rows[row + r] + column;
      SPOOL_UNROLL
      for (int v = 0; v < vectors; ++v) __builtin_prefetch(from + v * lanes, 0, 2);
    }
  }

  HWY_INLINE void start(const T* bias, int64_t column, int64_t last_lanes) {
    const Tag<T> d;
    SPOOL_UNROLL
    for (int v = 0; v < vectors; ++v) {
      Vector<T> first = hn::Zero(d);
      if (bias) {
        const T* from = bias + column + v * lanes;
        first =
            v == last && last_lanes < lanes ? load_first(d, from, last_lanes) : hn::LoadU(d, from);
      }
      SPOOL_UNROLL
      for (int r = 0; r < rows; ++r) sums_[r][v] = first;
    }
  }

  template <class Left>
  HWY_INLINE void multiply(const product::Block<T>& block, Left& band, const T* right) {
    const Tag<T> d;
    const int64_t right_step = block.right.row_step;
    const auto add_products = [&](const auto& element) SPOOL_SIMD_LAMBDA {
      Vector<T> factors[vectors];
      SPOOL_UNROLL
      for (int v = 0; v < vectors; ++v) factors[v] = hn::LoadU(d, right + v * lanes);
      right += right_step;
      SPOOL_UNROLL
      for (int r = 0; r < rows; ++r) {
        const Vector<T> repeated = hn::Set(d, element(r));
        SPOOL_UNROLL
        for (int v = 0; v < vectors; ++v) {
          sums_[r][v] = Instructions::add_products(sums_[r][v], repeated, factors[v]);
        }
      }
    };
    const int64_t* offset = block.left.columns;
    for (const int64_t* const end = offset + block.depth; offset != end;) {
      const int64_t* stop = end;
      if (block.lookaheads) {
        block.lookaheads[0].advance();
        block.lookaheads[1].advance();
        if (end - offset > product::steps_per_advance) stop = offset + product::steps_per_advance;
      }
      band.for_each_column(offset, stop, add_products);
      offset = stop;
    }
  }

  template <class LastLanes>
  HWY_INLINE void finish(const product::Block<T>& block, int64_t row, int64_t column,
                         LastLanes last_lanes) {
    const Tag<T> d;
    T* const result = block.result + column;
    const int64_t* const offsets = block.result_rows + row;
    if (block.epilogue.accumulate) {
      SPOOL_UNROLL
      for (int r = 0; r < rows; ++r) {
        SPOOL_UNROLL
        for (int v = 0; v < vectors; ++v) {
          const T* from = result + offsets[r] + v * lanes;
          const Vector<T> held = v == last ? last_lanes.load(d, from) : hn::LoadU(d, from);
          sums_[r][v] = hn::Add(sums_[r][v], held);
        }
      }
    }
    if (block.epilogue.relu) {
      const T ceiling = block.epilogue.ceiling;
      SPOOL_UNROLL
      for (int r = 0; r < rows; ++r) {
        SPOOL_UNROLL
        for (int v = 0; v < vectors; ++v) sums_[r][v] = relu(sums_[r][v], ceiling);
      }
    }
    SPOOL_UNROLL
    for (int r = 0; r < rows; ++r) {
      T* const to = result + offsets[r];
      SPOOL_UNROLL
      for (int v = 0; v < last; ++v) hn::StoreU(sums_[r][v], d, to + v * lanes);
      last_lanes.store(sums_[r][last], d, to + last * lanes);
    }
  }

  Vector<T> sums_[rows][vectors];
};

/// Covers the rows from `first` on with the tallest tiles that fit. Two of middling height beat a
/// tall one and one too low to keep the multipliers busy.
template <class T, class Instructions, int rows, int vectors>
HWY_INLINE void multiply_rows(const product::Block<T>& block, int64_t first, product::Span columns,
                              const T* panel) {
  int64_t count = (block.rows - first) / rows * rows;
  const int64_t left_over = block.rows - first - count;
  if (rows >= 6 && count > 0 && left_over > 0 && left_over <= 2) count -= rows;
  if (count > 0) Tile<T, Instructions, rows, vectors>::run(block, {first, count}, columns, panel);
  if constexpr (rows > 1) {
    constexpr int fewer = rows == 8 ? 5 : std::min(rows - 1, 4);
    if (first + count < block.rows) {
      multiply_rows<T, Instructions, fewer, vectors>(block, first + count, columns, panel);
    }
  }
}

/// Covers `columns`, whose panels are `width` wide, with the narrowest tiles that hold one.
template <class T, class Instructions, int vectors = tile_vectors>
HWY_INLINE void multiply_panels(const product::Block<T>& block, int64_t width,
                                product::Span columns, const T* panel) {
  if constexpr (vectors > 1) {
    if (width <= (vectors - 1) * lane_count<T>) {
      return multiply_panels<T, Instructions, vectors - 1>(block, width, columns, panel);
    }
  }
  multiply_rows<T, Instructions, product::rows_of_tile(vectors, tile_vectors), vectors>(
      block, 0, columns, panel);
}

template <class T, class Instructions = PlainInstructions>
void multiply_block(const product::Block<T>& block) {
  const int64_t width = block.right.width;
  // Only the last panel may have fewer vectors.
  int64_t wide = 0;
  const T* narrow = block.right.data;
  for (; wide + width - lane_count<T> < block.columns; wide += width) {
    narrow += block.right.panel_step;
  }
  if (wide > 0)
    multiply_panels<T, Instructions>(block, width, {0, std::min(wide, block.columns)},
                                     block.right.data);
  if (wide < block.columns) {
    multiply_panels<T, Instructions>(block, block.columns - wide, {wide, block.columns - wide},
                                     narrow);
  }
}

template <class T>
HWY_INLINE void sum_rows(const T* from, int64_t count, int64_t step, int64_t columns, T* to,
                         const product::Epilogue<T>& epilogue) {
  const Tag<T> d;
  for_each_vector<T>(columns, [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
    Vector<T> sum = epilogue.bias ? lanes.load(d, epilogue.bias + i) : hn::Zero(d);
    for (int64_t row = 0; row < count; ++row) {
      sum = hn::Add(sum, lanes.load(d, from + row * step + i));
    }
    if (epilogue.accumulate) sum = hn::Add(sum, lanes.load(d, to + i));
    lanes.store(epilogue.relu ? relu(sum, epilogue.ceiling) : sum, d, to + i);
  });
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
