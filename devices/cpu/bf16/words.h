// Rounds the f32 operands of a product into the words of instructions.h.
#pragma once

#include "core/memory/memory.h"
#include "devices/cpu/bf16/instructions.h"
#include "devices/cpu/gemm/blocking.h"

namespace spool::cpu::product {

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
