// Compiles the products of products.h for each instruction set.
#include "devices/cpu/winograd/products.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/winograd/products.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/gemm/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {
namespace {

#if SPOOL_HAS_SIMD
/// Some bands of equal height times one panel, at some points.
struct Bands {
  int64_t points;
  int64_t count;
  product::PointMatrices left;
  product::PointMatrices right;
  product::PointMatrices result;
  /// The bands fetch the next panel meanwhile, `pace` bytes for each cache line that they load.
  uintptr_t ahead;
  int64_t pace;
};

constexpr int64_t lines_of(int64_t vectors) {
  return product::divide_up(vectors * int64_t{sizeof(Vector<float>)}, product::line_bytes);
}

template <bool is_transposed, int vectors, int rows>
void multiply_bands(const product::PointProducts& products, const Bands& bands) {
  constexpr int64_t lanes = lane_count<float>;
  constexpr int64_t lines = lines_of(vectors);
  const Tag<float> d;
  const Bands b = bands;
  const int64_t depth = products.depth;
  const int64_t row_step = is_transposed ? 1 : b.left.row_step;
  for (int64_t point = 0; point < b.points; ++point) {
    uintptr_t ahead = b.ahead + point * b.right.point_step * sizeof(float);
    const float* band = b.left.from(point).data;
    float* to = b.result.from(point).data;
    for (int64_t i = 0; i < b.count; ++i, band += rows * row_step) {
      products.lookaheads[0].advance();
      products.lookaheads[1].advance();
      Vector<float> sums[rows][vectors];
      SPOOL_UNROLL
      for (int j = 0; j < rows * vectors; ++j) sums[j / vectors][j % vectors] = hn::Zero(d);
      const float* left = band;
      const float* right = b.right.from(point).data;
#pragma GCC unroll 2
      for (int64_t steps = depth; steps > 0; --steps) {
        Vector<float> factors[vectors];
        SPOOL_UNROLL
        for (int v = 0; v < vectors; ++v) factors[v] = hn::LoadU(d, right + v * lanes);
        if constexpr (!is_transposed && vectors > 1) {
          SPOOL_UNROLL
          for (int line = 0; line < lines; ++line) {
            // NOLINTNEXTLINE(performance-no-int-to-ptr)
            __builtin_prefetch(reinterpret_cast<const void*>(ahead + line * b.pace), 0, 2);
          }
          ahead += lines * b.pace;
        }
        SPOOL_UNROLL
        for (int r = 0; r < rows; ++r) {
          const Vector<float> repeated = hn::Set(d, left[r * row_step]);
          SPOOL_UNROLL
          for (int v = 0; v < vectors; ++v) {
            sums[r][v] = hn::MulAdd(repeated, factors[v], sums[r][v]);
          }
        }
        left = opaque(left + (is_transposed ? b.left.row_step : 1));
        right += b.right.row_step;
      }
      if (HWY_UNLIKELY(products.accumulate)) {
        const float* held = to;
        SPOOL_UNROLL
        for (int r = 0; r < rows; ++r, held += b.result.row_step) {
          SPOOL_UNROLL
          for (int v = 0; v < vectors; ++v) {
            sums[r][v] = hn::Add(sums[r][v], hn::LoadU(d, held + v * lanes));
          }
        }
      }
      SPOOL_UNROLL
      for (int r = 0; r < rows; ++r, to = opaque(to + b.result.row_step)) {
        SPOOL_UNROLL
        for (int v = 0; v < vectors; ++v) hn::StoreU(sums[r][v], d, to + v * lanes);
      }
    }
  }
}

using BandKernel = void (*)(const product::PointProducts&, const Bands&);
constexpr int tallest_band = product::rows_of_tile(1, tile_vectors);

/// [(vectors - 1) * tallest_band + rows - 1]
template <bool is_transposed, int... i>
constexpr auto band_kernels(std::integer_sequence<int, i...> /*indices*/) {
  return std::array<BandKernel, sizeof...(i)>{
      &multiply_bands<is_transposed, i / tallest_band + 1,
                      std::min(i % tallest_band + 1,
                               product::rows_of_tile(i / tallest_band + 1, tile_vectors))>...};
}
#endif

void multiply_all_points([[maybe_unused]] const product::PointProducts& p) {
#if SPOOL_HAS_SIMD
  constexpr auto indices = std::make_integer_sequence<int, tile_vectors * tallest_band>();
  static constexpr std::array kernels = {band_kernels<false>(indices), band_kernels<true>(indices)};
  constexpr int64_t lanes = lane_count<float>;
  const int64_t bands =
      product::divide_up(p.rows, product::rows_of_tile(p.panel_width / lanes, tile_vectors));
  const int64_t height = p.rows / bands;
  const int64_t taller = p.rows % bands;
  const int64_t pace = product::divide_up(product::line_bytes, bands);
  // Large matrices are finished one by one, while they are in the cache.
  constexpr int64_t small_floats = 2048;
  const int64_t together = p.depth * p.columns > small_floats ? 1 : p.points;
  for (int64_t point = 0; point < p.points; point += together) {
    product::PointMatrices panel = p.right.from(point);
    for (int64_t column = 0; column < p.columns; column += p.panel_width) {
      const int64_t vectors = std::min(p.panel_width, p.columns - column) / lanes;
      int64_t to_next = panel.point_step;
      if (together == 1) {
        const bool is_last = column + p.panel_width >= p.columns;
        to_next = is_last ? to_next - (panel.data - p.right.from(point).data) : p.panel_step;
      }
      uintptr_t ahead = reinterpret_cast<uintptr_t>(panel.data) + to_next * sizeof(float);
      int64_t row = 0;
      for (const auto& [count, rows] : {std::pair{taller, height + 1}, {bands - taller, height}}) {
        if (count == 0) continue;
        kernels[p.left_is_transposed][(vectors - 1) * tallest_band + rows - 1](
            p, {together, count,
                p.left_is_transposed ? p.left.from(point, 0, row) : p.left.from(point, row), panel,
                p.result.from(point, row, column), ahead, pace});
        row += count * rows;
        ahead += count * p.depth * lines_of(vectors) * pace;
      }
      panel.data += p.panel_step;
    }
  }
#endif
}

}  // namespace
}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(multiply_all_points);

void product::multiply_at_points(const PointProducts& products) {
  HWY_DYNAMIC_DISPATCH(multiply_all_points)(products);
}

}  // namespace spool::cpu
#endif
