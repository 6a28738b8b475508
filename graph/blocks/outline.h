#pragma once

#include "autograd/op/row_rule.h"
#include "graph/record/graph.h"
#include "graph/switches.h"

namespace spool::graph {

using detail::RowRule;

/// All that the scheduler may know of a graph, and so the key of its schedule. It holds no value of
/// any tensor, and no setting of any op.
struct Outline {
  static constexpr int none = -1;

  struct Operand {
    int value;  ///< None for an output that is not made, and for a small old input without rows.
    bool has_rows;
    DType dtype;
    int64_t bytes;
    bool operator==(const Operand&) const = default;
  };
  struct Op {
    const OpType* type;
    RowRule rule;
    int64_t rows;
    int64_t elements;  ///< Of the operand that gave `rows`.
    int first_operand;
    int input_count;
    int output_count;
    bool operator==(const Op&) const = default;
  };
  struct Storage {
    int64_t bytes = 0;
    int producer = none;  ///< None if it existed before the graph.
    bool escapes = true;
    bool operator==(const Storage&) const = default;
  };

  explicit Outline(const Graph& graph);

  std::span<const Operand> inputs(int op) const {
    return std::span(operands).subspan(ops[op].first_operand, ops[op].input_count);
  }
  std::span<const Operand> outputs(int op) const {
    return std::span(operands).subspan(ops[op].first_operand + ops[op].input_count,
                                       ops[op].output_count);
  }
  /// Whether output 0 may be written over this input, if nothing needs that afterwards.
  bool may_overwrite(int op, const Operand& input) const;

  bool operator==(const Outline&) const = default;

  Switches allowed = switches;
  std::vector<Operand> operands;  ///< First, since unequal outlines mostly differ here at once.
  std::vector<Op> ops;
  std::vector<Storage> values;
};

}  // namespace spool::graph
