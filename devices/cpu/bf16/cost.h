// Estimates whether a product gains from bf16.
#pragma once

#include <cstdint>
#include <optional>

namespace spool::cpu::product {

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

}  // namespace spool::cpu::product
