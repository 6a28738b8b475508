#include "devices/cpu/bf16/cost.h"

#include <limits>

#include "devices/cpu/bf16/instructions.h"

namespace spool::cpu::product {
namespace {

double ratio(int64_t a, int64_t b) { return static_cast<double>(a) / static_cast<double>(b); }

}  // namespace

double squares_waste(int64_t count, int64_t pitch) {
  constexpr double copies_per_row = 0.25;
  return copies_per_row * (ratio(std::min(round_up(count, square_side), pitch), count) - 1);
}

double bf16_time_share(const ProductShape& shape) {
  const Bf16Kernels* kernels = bf16_kernels();
  if (!kernels) return std::numeric_limits<double>::infinity();
  const auto& [rows, columns, depth, run, left_is_transposed, right_is_kept, left_uses, waste] =
      shape;
  const int64_t lanes = tile_kernels<float>()->lanes;
  double terms = ratio(2 * kernels->words(depth), depth);
  double left = ratio(round_up(run, 2 * lanes), run) * ratio(1, divide_up(columns, lanes));
  if (kernels->takes_squares) {
    terms *= ratio(round_up(rows, square_side), rows);
    if (left_is_transposed) left *= 2;
  } else if (columns <= lanes) {
    terms *= 1.35;  // The narrowest tile has too few sums to hide the instruction's latency.
  }
  if (left_uses) {
    // Copying words takes about as long as making them, and a pass of its own twice as long.
    if (!kernels->takes_squares) {
      left = 0;
    } else if (!left_is_transposed && run % (2 * square_side) == 0) {
      left = std::min(left, waste);
    }
    left += ratio(2, divide_up(columns, lanes)) / *left_uses;
  }
  // The f32 tile often reads the right operand in place.
  const double right = right_is_kept ? 0 : 1.5 * ratio(lanes, rows);
  // In f32, storing a sum takes as long as 32 of its terms.
  const double storing = ratio(32, depth);
  const Bf16Costs& costs = kernels->costs;
  return (costs.term * terms + costs.storing * storing) / (1 + storing) +
         costs.rounding * (left + right);
}

}  // namespace spool::cpu::product
