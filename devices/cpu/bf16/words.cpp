#include "devices/cpu/bf16/words.h"

namespace spool::cpu::product {
namespace {

constexpr int64_t line_words = line_bytes / sizeof(float);

/// Leaves room to write a whole vector anywhere in a row. An odd number of cache lines spreads the
/// rows over all the cache's sets.
constexpr int64_t step_for(int64_t words) {
  return ((divide_up(words, line_words) + 1) | 1) * line_words;
}

bool runs_across(const Grid& lines, const Grid& depth) {
  return lines.inner().step == 1 && depth.inner().step != 1;
}

/// Calls `body(run, offset)` for each stretch of adjacent elements.
template <class Body>
void for_each_adjacent(const Grid& grid, Span span, const Body& body) {
  const int64_t step = grid.inner().step;
  grid.for_each_run(span, [&](Span run, int64_t offset) {
    if (step == 1) return body(run, offset);
    for (int64_t i = 0; i < run.count; ++i) body(Span{run.first + i, 1}, offset + i * step);
  });
}

/// Gives each line a row of words, `step` apart.
void round_lines(const OperandBlock& block, float* to, int64_t step) {
  std::array<int64_t, most_block_rows> offsets;
  block.all_lines.list_offsets(block.lines, offsets.data());
  const auto round_along = bf16_kernels()->round_along;
  auto* const halves = reinterpret_cast<uint16_t*>(to);
  for_each_adjacent(block.all_depth, block.depth, [&](Span run, int64_t offset) {
    round_along(block.data + offset, offsets.data(), block.lines.count, run.count,
                halves + run.first, 2 * step);
  });
  for (int64_t i = 0; i < block.lines.count && block.depth.count % 2 != 0; ++i) {
    halves[2 * step * i + block.depth.count] = 0;
  }
}

/// Gives each two steps of the depth a row of words. `to` has one panel, or the lines one run.
void round_steps(const OperandBlock& block, const Panels<float>& to) {
  std::array<int64_t, most_block_depth> offsets;
  block.all_depth.list_offsets(block.depth, offsets.data());
  const auto round_across = bf16_kernels()->round_across;
  block.all_lines.for_each_run(block.lines, [&](Span run, int64_t offset) {
    round_across(block.data + offset, offsets.data(), block.depth.count, run.count,
                 {to.data + run.first, to.width, to.row_step, to.panel_step});
  });
}

/// As `round_lines`, for lines that are adjacent. Words are transposed as floats are.
void round_and_transpose(const OperandBlock& block, float* to, int64_t step) {
  constexpr int64_t strip_step = step_for(most_block_rows);
  alignas(line_bytes) std::array<float, line_words * strip_step> strip;
  OperandBlock part = block;
  for (int64_t k = 0; k < block.depth.count; k += 2 * line_words) {
    part.depth = {block.depth.first + k, std::min(2 * line_words, block.depth.count - k)};
    round_steps(part, {strip.data(), strip_step, strip_step, 0});
    tile_kernels<float>()->pack({strip.data(), 1, strip_step}, block.lines.count,
                                divide_up(part.depth.count, 2), {to + k / 2, line_words, step, 0});
  }
}

/// Gives each line of a rounded operand a row.
void copy_lines(const OperandBlock& block, float* to, int64_t step) {
  const auto pack = tile_kernels<float>()->pack;
  const int64_t line_step = block.all_lines.inner().step;
  const int64_t depth_step = block.all_depth.inner().step;
  block.all_lines.for_each_run(block.lines, [&](Span lines, int64_t line_offset) {
    block.all_depth.for_each_run(block.depth, [&](Span depth, int64_t offset) {
      pack({block.data + line_offset + offset, line_step, depth_step}, lines.count, depth.count,
           {to + lines.first * step + depth.first, step, step, 0});
    });
  });
}

}  // namespace

RoundedLeft::RoundedLeft(const Contraction<float>::Left& left, int64_t rows, int64_t depth)
    : is_rounded_(left.is_rounded),
      is_transposed_(runs_across(left.rows, left.depth) && !kernels_.takes_squares),
      step_(step_for(is_transposed_ ? rows : kernels_.words(depth))),
      words_(step_ * (is_transposed_ ? kernels_.words(depth) : rows)),
      rows_(rows, is_transposed_ ? 1 : step_),
      columns_(kernels_.words(depth), is_transposed_ ? step_ : 1) {}

Gathered<float> RoundedLeft::round(const OperandBlock& block) {
  float* const words = words_.data();
  if (is_rounded_) {
    copy_lines(block, words, step_);
  } else if (is_transposed_) {
    round_steps(block, {words, step_, step_, 0});
  } else if (runs_across(block.all_lines, block.all_depth)) {
    round_and_transpose(block, words, step_);
  } else {
    round_lines(block, words, step_);
  }
  const int64_t used = divide_up(block.depth.count, is_rounded_ ? 1 : 2);
  const int64_t spare = kernels_.words(2 * used) - used;
  for (int64_t i = 0; i < block.lines.count && spare > 0; ++i) {
    std::fill_n(words + i * step_ + used, spare, 0.0F);
  }
  return {words, rows_.data(), columns_.data(), !is_transposed_, is_transposed_ ? 1 : step_};
}

void round_interleaved(const float* from, int64_t count, int64_t step, int64_t length, float* to) {
  const Bf16Kernels& kernels = *bf16_kernels();
  const Steps offsets(count, step);
  if (count == 1) {
    return kernels.round_along(from, offsets.data(), 1, length, reinterpret_cast<uint16_t*>(to), 0);
  }
  if (count == 2) return kernels.round_across(from, offsets.data(), 2, length, {to, length, 0, 0});
  const Grid lines = {{length, 1}};
  const Grid depth = {{count, step}};
  for (int64_t i = 0; i < length; i += most_block_rows) {
    round_and_transpose(
        {from, lines, depth, {i, std::min(most_block_rows, length - i)}, {0, count}},
        to + i * square_side, square_side);
  }
}

void round_right(const OperandBlock& block, const Panels<float>& to) {
  const TileKernels<float>& kernels = *tile_kernels<float>();
  constexpr int64_t step = step_for(most_block_depth / 2);
  alignas(line_bytes) std::array<float, line_words * step> words;
  OperandBlock part = block;
  for (int64_t k = 0; k < block.depth.count; k += most_block_depth) {
    part.depth = {block.depth.first + k, std::min(most_block_depth, block.depth.count - k)};
    if (block.all_lines.inner().step == 1) {
      round_steps(part, to.from(k / 2, 0));
      continue;
    }
    for (int64_t j = 0; j < block.lines.count; j += kernels.lanes) {
      part.lines = {block.lines.first + j, std::min(kernels.lanes, block.lines.count - j)};
      round_lines(part, words.data(), step);
      Panels<float> panel = to.from(k / 2, j / to.width * to.width);
      panel.data += j % to.width;
      kernels.pack({words.data(), 1, step}, divide_up(part.depth.count, 2), part.lines.count,
                   panel);
    }
  }
  const int64_t used = divide_up(block.depth.count, 2);
  const int64_t spare = bf16_kernels()->words(block.depth.count) - used;
  for (int64_t j = 0; j < block.lines.count && spare > 0; j += to.width) {
    std::fill_n(to.from(used, j).data, spare * to.row_step, 0.0F);
  }
}

}  // namespace spool::cpu::product
