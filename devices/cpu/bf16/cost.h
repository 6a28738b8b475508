// Estimates whether a product gains from bf16.
#pragma once

#include <cstdint>
#include <optional>

namespace spool::cpu::product {

/// What squares lose by reading words in place, in copies of those words for a product with one
/// vector of columns. Rows come in evenly spaced runs of `count`, which start `pitch` spaces apart.
double squares_waste(int64_t count, int64_t pitch);

struct ProductShape {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  int64_t run;  ///< How many of the left operand's elements are adjacent.
  bool left_is_transposed;
  bool right_is_kept;
  /// If the left operand is rounded beforehand, how often each of its elements is used.
  std::optional<double> left_uses = {};
  double squares_waste = 0;
};

/// The time that a product takes in bf16, as a share of its time in f32; infinite if it cannot run.
double bf16_time_share(const ProductShape& shape);

}  // namespace spool::cpu::product
