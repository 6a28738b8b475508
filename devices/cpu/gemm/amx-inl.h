// A tile of two by two squares, for `Squares` that work as AMX does. Each of their eight registers
// holds a square of words, whose rows lie `step` words apart in memory:
//   configure() and release()        go before and after all the others
//   zero<r>(), load<r>(from, step), store<r>(to, step)
//   stream<r>(from, step)            loads without crowding the first-level cache
//   add_products<sums, left, right>()
// No guard: a source includes this once for each instruction set.

#include "devices/cpu/gemm/bf16-inl.h"

#if SPOOL_HAS_SIMD
HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

/// Takes whole squares of both operands. Their words past the end of the depth are 0, and what lies
/// past the last row or column reaches only sums that are never written.
template <class Squares>
class SquareTile {
 public:
  static void multiply_block(const product::Block<float>& block) {
    // Other libraries configure the registers in their own way.
    Squares::configure();
    SquareTile tile(block);
    for (int64_t row = 0; row < block.rows; row += width) {
      for (int64_t column = 0; column < block.columns; column += width) {
        tile.multiply({row, std::min(width, block.rows - row)},
                      {column, std::min(width, block.columns - column)});
      }
    }
    Squares::release();
    tile.write_rows(width);
  }

 private:
  static constexpr int64_t side = product::square_side;
  static constexpr int64_t width = 2 * side;
  enum Register : uint8_t { top_left, top_right, low_left, low_right, top, low, left, right };

  explicit SquareTile(const product::Block<float>& block) : block_(block) {}

  HWY_INLINE void multiply(product::Span rows, product::Span columns) {
    const bool is_tall = rows.count > side;
    const bool is_wide = columns.count > side;
    const float* band = block_.left.data + block_.left.rows[rows.first];
    const int64_t band_step = block_.left.rows[1];
    const float* panel = block_.right.from(0, columns.first).data;
    const int64_t panel_step = block_.right.row_step;
    const int64_t portion = product::divide_up(width * side, std::max(block_.depth, side));
    Squares::template zero<top_left>();
    Squares::template zero<top_right>();
    Squares::template zero<low_left>();
    Squares::template zero<low_right>();
    for (int64_t k = 0; k < block_.depth; k += side, band += side, panel += side * panel_step) {
      Squares::template load<top>(band, band_step);
      Squares::template stream<left>(panel, panel_step);
      Squares::template add_products<top_left, top, left>();
      if (is_wide) {
        Squares::template stream<right>(panel + side, panel_step);
        Squares::template add_products<top_right, top, right>();
      }
      if (is_tall) {
        Squares::template load<low>(band + side * band_step, band_step);
        Squares::template add_products<low_left, low, left>();
        if (is_wide) Squares::template add_products<low_right, low, right>();
      }
      // The vector units are idle meanwhile, so they write the tile before this one.
      write_rows(portion);
      if (block_.lookaheads && k % product::steps_per_advance == 0) {
        block_.lookaheads[0].advance();
        block_.lookaheads[1].advance();
      }
    }
    write_rows(width);  // If the depth is 0.
    Squares::template store<top_left>(&sums_[0][0], width);
    if (is_wide) Squares::template store<top_right>(&sums_[0][side], width);
    if (is_tall) Squares::template store<low_left>(&sums_[side][0], width);
    if (is_tall && is_wide) Squares::template store<low_right>(&sums_[side][side], width);
    unwritten_ = rows;
    columns_ = columns;
  }

  HWY_INLINE void write_rows(int64_t most) {
    product::Epilogue<float> epilogue = block_.epilogue;
    if (epilogue.bias) epilogue.bias += columns_.first;
    const int64_t count = std::min(most, unwritten_.count);
    const int64_t* const offsets = block_.result_rows + unwritten_.first;
    const float* const from = sums_[unwritten_.first % width];
    float* const to = block_.result + columns_.first;
    const auto write = [&](int64_t length) SPOOL_SIMD_LAMBDA {
      for (int64_t i = 0; i < count; ++i) {
        sum_rows(from + i * width, 1, 0, length, to + offsets[i], epilogue);
      }
    };
    // A constant length unrolls.
    columns_.count == width ? write(width) : write(columns_.count);
    unwritten_ = {unwritten_.first + count, unwritten_.count - count};
  }

  alignas(product::line_bytes) float sums_[width][width];
  const product::Block<float>& block_;
  product::Span unwritten_;
  product::Span columns_;
};

/// AMX has no rounding of its own, so it takes that of `Instructions`.
template <class Squares, class Instructions>
constexpr product::Bf16Kernels square_kernels_of(product::Bf16Costs costs) {
  return {costs, true, &SquareTile<Squares>::multiply_block, &round_along<Instructions>,
          &round_across<Instructions>};
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
