#pragma once

#include <spool/op.h>

namespace spool::detail {

/// What a built-in op's optional `row_rule` gives: how the op treats its rows, the entries of axis
/// 0. Unless they mix, its `forward` must work on any run of them, and take their count from the
/// call.
struct RowRule {
  enum Use : uint8_t {
    mixed,
    apart,     ///< Each row of the outputs comes from that row of the inputs.
    summed,    ///< The outputs are the sums of those of the runs.
    averaged,  ///< Or their means.
  };

  Use use = mixed;
  /// Operands of the full size may be flattened first, as in an elementwise op.
  bool ignores_shape = false;
  /// Fewer would make the result a view, or waste most of the work.
  int64_t least_rows = 1;
  /// Bits for the inputs that have no rows whatever their shape. Nor has one that is broadcast.
  unsigned whole_inputs = 0;

  bool operator==(const RowRule&) const = default;
};

inline constexpr RowRule elementwise_rule = {RowRule::apart, true};

/// For an op that works along one axis.
inline RowRule rule_along(int64_t axis, int64_t least_rows = 1) {
  return {axis == 0 ? RowRule::mixed : RowRule::apart, false, least_rows};
}

}  // namespace spool::detail
