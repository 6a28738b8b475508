// Products whose f32 operands are rounded to bf16 while they are packed. The packed operands hold
// words: the 32 bits of a float, with two neighbours along the depth in them, the earlier one low.
#pragma once

#include <optional>

#include "core/memory/memory.h"
#include "devices/cpu/gemm/blocking.h"

namespace spool::cpu::product {

/// The rows of an AMX register, and the words in each.
inline constexpr int64_t square_side = 16;

/// How many words must follow an operand that is rounded beforehand, for squares to overhang it.
inline constexpr int64_t overhang = 1 << 14;

/// What each part of a product takes, as a share of an f32 vector's multiply-add.
struct Bf16Costs {
  double term;
  double storing;   ///< A sum, as a share of what that takes in f32.
  double rounding;  ///< An element.
};

/// One instruction set's routines. The f32 routines of the same CPU do the rest.
struct Bf16Kernels {
  Bf16Costs costs;
  /// Whether it multiplies whole squares, as AMX does. The left operand's words then run along the
  /// depth, even if its floats do not.
  bool takes_squares;

  /// The block's depth and offsets count words.
  void (*multiply)(const Block<float>& block);
  /// Rounds `length` adjacent elements from each of `count` offsets into rows of halves, `step`
  /// halves apart.
  void (*round_along)(const float* data, const int64_t* offsets, int64_t count, int64_t length,
                      uint16_t* to, int64_t step);
  /// Makes a row of words of `length` adjacent elements from each two of `count` offsets. An odd
  /// last row is paired with zeros.
  void (*round_across)(const float* data, const int64_t* offsets, int64_t count, int64_t length,
                       const Panels<float>& to);

  /// The words that hold `depth` elements, and the zeros that the tile needs after them.
  int64_t words(int64_t depth) const {
    return round_up(divide_up(depth, 2), takes_squares ? square_side : 1);
  }
};

/// Null unless the CPU has instructions for it.
const Bf16Kernels* bf16_kernels();
/// If a test sets it, `bf16_kernels` gives this.
inline const Bf16Kernels* bf16_kernels_for_test = nullptr;

struct ProductShape {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  int64_t run;  ///< How many of the left operand's elements are adjacent.
  bool left_is_transposed;
  bool right_is_kept;
  /// If the left operand is rounded beforehand, how often each of its elements is used.
  std::optional<double> left_uses = {};
};

/// The time that a product takes in bf16, as a share of its time in f32; infinite if it cannot run.
double bf16_time_share(const ProductShape& shape);

/// Part of an operand, whose element (i, k) lies at data[lines.offset(i) + depth.offset(k)].
struct OperandBlock {
  const float* data;
  const Grid& all_lines;
  const Grid& all_depth;
  Span lines;
  Span depth;
};

/// Makes words of blocks of a left operand, one at a time, or copies them if it holds words.
class RoundedLeft {
 public:
  /// For blocks of up to `rows` by `depth`. `rows` is a whole number of tiles.
  RoundedLeft(const Contraction<float>::Left& left, int64_t rows, int64_t depth);

  Gathered<float> round(const OperandBlock& block);

 private:
  const Bf16Kernels& kernels_ = *bf16_kernels();
  bool is_rounded_;
  bool is_transposed_;  ///< Of the words.
  int64_t step_;
  detail::Scratch<float> words_;
  Steps rows_;
  Steps columns_;
};

/// Rounds `count` runs of `length` elements, `step` apart, into one that takes an element from each
/// in turn. `count` is 1, 2, or twice `square_side`.
void round_interleaved(const float* from, int64_t count, int64_t step, int64_t length, float* to);

/// Rounds a block of a right operand, whose lines are its columns.
void round_right(const OperandBlock& block, const Panels<float>& to);

}  // namespace spool::cpu::product
