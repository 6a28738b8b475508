// What an instruction set supplies for products in bf16. Their operands hold words: the 32 bits of
// a float, with two neighbours along the depth in them, the earlier one low.
#pragma once

#include "devices/cpu/gemm/tile.h"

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

}  // namespace spool::cpu::product
