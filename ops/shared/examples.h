#pragma once

#include "autograd/op/mapping.h"

namespace spool::detail {

/// `shape` with `count` in front, or else {count, numel} if there is no room for another axis.
Shape with_examples(int64_t count, const Shape& shape);

/// What a built-in op's optional `batch` works with. That is its rule for vmap: it computes the
/// outputs of all the examples at once, with ops. If it gives none, the op runs on each in turn.
/// Elementwise ops and plain views need no rule.
class Examples {
 public:
  Examples(const Mapping& mapping, Inputs inputs, std::span<const TensorSpec> specs,
           unsigned overwritable);

  /// At least 1.
  int64_t count() const { return mapping_.count(); }
  int input_count() const { return static_cast<int>(inputs_.size()); }
  bool is_mapped(int input) const { return mapping_.maps(originals_[input]); }
  /// Whether any input with a bit in `inputs` is.
  bool maps_any(unsigned inputs) const;
  /// Those of one example.
  const Shape& shape(int input) const { return originals_[input].shape(); }
  const Shape& output_shape(int output = 0) const { return specs_[output].shape; }

  /// These give an input away. It has the examples in front if it is mapped.
  Tensor take(int input) { return std::move(inputs_[input]); }
  /// With the examples in front, even if it is not.
  Tensor take_all(int input);
  /// The same, with the examples merged into `axis`, one after another.
  Tensor take_merged(int input, int axis);
  /// To broadcast against output 0 with the examples in front.
  Tensor take_aligned(int input);

  /// Applies `op` to all the examples of each input, but for the `shared` ones, which must not be
  /// mapped.
  template <class Op>
  void apply(const Op& op, unsigned shared = 0) {
    if (!maps_any(shared)) give(apply_op(op, take_each(shared, false)));
  }
  /// The same, with the examples merged into axis 0.
  template <class Op>
  void apply_to_rows(const Op& op, unsigned shared = 0) {
    if (!maps_any(shared)) give(apply_op(op, take_each(shared, true)));
  }
  /// For an op of one output, when only `input` is mapped: the examples are more entries of its
  /// `axis`, which is the output's `output_axis`. Both count from the end.
  template <class Op>
  void apply_merged(const Op& op, int input, int axis, int output_axis) {
    Tensor merged = take_merged(input, shape(input).rank() + axis);
    std::vector<Tensor> inputs = inputs_;
    inputs[input] = std::move(merged);
    give(unmerged(apply_op(op, std::move(inputs)), output_shape().rank() + output_axis));
  }
  /// Maps a decomposition of the op instead.
  void map(TensorsFunction plain);

  /// The inverse of `take_merged`, for an output.
  Tensor unmerged(Tensor merged, int axis, int output = 0) const;
  /// Each output has the examples in front, and may have any shape of the right size.
  template <class Results>
  void give(Results results) {
    outputs_ = as_list(std::move(results));
    has_outputs_ = true;
  }
  bool has_outputs() const { return has_outputs_; }
  std::vector<Tensor>& outputs() { return outputs_; }

 private:
  std::vector<Tensor> take_each(unsigned shared, bool as_rows);

  const Mapping& mapping_;
  Inputs originals_;
  std::span<const TensorSpec> specs_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  bool has_outputs_ = false;
};

/// An axis of one example, as an axis of them all.
template <class Axis>
Axis behind_examples(Axis axis) {
  return axis < 0 ? axis : axis + 1;
}

/// `x` with axis `from` moved to `to`. Neither is negative.
Tensor move_axis(Tensor x, int from, int to);

/// A tensor of `shape` that differs for each example of the mappings opened inside the one with the
/// id `since`. `draw` makes them all at once.
Tensor draw_for_each_example(uint64_t since, const Shape& shape,
                             FunctionRef<Tensor(const Shape&)> draw);

}  // namespace spool::detail
