// A tile of two by two squares, for `Squares` that work as AMX does. Each of their eight registers
// holds a square of words, whose rows lie `step` words apart in memory:
//   configure() and release()        go before and after all the others
//   zero<r>(), load<r>(from, step), store<r>(to, step)
//   stream<r>(from, step)            loads without crowding the first-level cache
//   add_products<sums, left, right>()
// No guard: a source includes this once for each instruction set.

#include "devices/cpu/bf16/vectors-inl.h"

#if SPOOL_HAS_SIMD
HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

/// Takes whole squares of both operands. Their words past the end of the depth are 0. Rows and
/// columns that a square covers besides the block's own reach only sums that are never written.
template <class Squares>
class SquareTile {
 public:
  static void multiply_block(const product::Block<float>& block) {
    // Other libraries configure the registers in their own way.
    Squares::configure();
    SquareTile tile(block);
    for (Band band = tile.band_at(0); band.rows.count > 0; band = tile.band_at(band.rows.end())) {
      for (int64_t column = 0; column < block.columns; column += width) {
        tile.multiply(band, {column, std::min(width, block.columns - column)});
      }
    }
    Squares::release();
    tile.write_rows(width);
  }

 private:
  static constexpr int64_t side = product::square_side;
  static constexpr int64_t width = 2 * side;
  enum Register : uint8_t { top_left, top_right, low_left, low_right, top, low, left, right };

  /// The rows of the left operand that one or two squares cover.
  struct Band {
    product::Span rows;
    std::array<const float*, 2> squares = {};
    std::array<uint8_t, width> places = {};  ///< Of each row, in the tile.
  };

  explicit SquareTile(const product::Block<float>& block) : block_(block) {}

  /// A square's rows are evenly spaced, so it passes over the margin between two rows of an image.
  HWY_INLINE Band band_at(int64_t first) const {
    const product::Gathered<float>& operand = block_.left;
    Band band = {{first, 0}};
    int64_t offset = 0;
    for (int64_t place = 0; place < width && band.rows.end() < block_.rows; ++place) {
      const int64_t wanted = operand.rows[band.rows.end()];
      offset = place % side == 0 ? wanted : offset + operand.usual_row_step;
      if (place % side == 0) band.squares[place / side] = operand.data + offset;
      if (offset == wanted) band.places[band.rows.count++] = static_cast<uint8_t>(place);
    }
    return band;
  }

  HWY_INLINE void multiply(const Band& band, product::Span columns) {
    const bool is_tall = band.squares[1] != nullptr;
    const bool is_wide = columns.count > side;
    const int64_t band_step = block_.left.usual_row_step;
    const float* panel = block_.right.from(0, columns.first).data;
    const int64_t panel_step = block_.right.row_step;
    const int64_t portion = product::divide_up(width * side, std::max(block_.depth, side));
    Squares::template zero<top_left>();
    Squares::template zero<top_right>();
    Squares::template zero<low_left>();
    Squares::template zero<low_right>();
    for (int64_t k = 0; k < block_.depth; k += side, panel += side * panel_step) {
      const int64_t offset = block_.left.columns[k];
      Squares::template load<top>(band.squares[0] + offset, band_step);
      Squares::template stream<left>(panel, panel_step);
      Squares::template add_products<top_left, top, left>();
      if (is_wide) {
        Squares::template stream<right>(panel + side, panel_step);
        Squares::template add_products<top_right, top, right>();
      }
      if (is_tall) {
        Squares::template load<low>(band.squares[1] + offset, band_step);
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
    band_ = band;
    columns_ = columns;
    written_ = 0;
  }

  HWY_INLINE void write_rows(int64_t most) {
    product::Epilogue<float> epilogue = block_.epilogue;
    if (epilogue.bias) epilogue.bias += columns_.first;
    const int64_t end = std::min(written_ + most, band_.rows.count);
    const int64_t* const offsets = block_.result_rows + band_.rows.first;
    float* const to = block_.result + columns_.first;
    const auto write = [&](int64_t length) SPOOL_SIMD_LAMBDA {
      for (int64_t i = std::exchange(written_, end); i < end; ++i) {
        sum_rows(sums_[band_.places[i]], 1, 0, length, to + offsets[i], epilogue);
      }
    };
    // A constant length unrolls.
    columns_.count == width ? write(width) : write(columns_.count);
  }

  // The last tile's sums, where they belong, and how many of their rows are there.
  alignas(product::line_bytes) float sums_[width][width];
  Band band_;
  product::Span columns_;
  int64_t written_ = 0;
  const product::Block<float>& block_;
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
