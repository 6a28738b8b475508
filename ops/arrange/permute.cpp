// Ops that read every element of their input in another order, or more than once.
#include <spool/arrange.h>

#include <algorithm>

#include "ops/arrange/strided.h"
#include "ops/shared/axis_set.h"
#include "ops/shared/building_blocks.h"
#include "ops/shared/families.h"

namespace spool {
namespace detail {
namespace {

struct TransposeOp {
  static constexpr const char* name = "transpose";
  static constexpr bool is_linear = true;
  Ints permutation;
  SPOOL_ATTRIBUTES(permutation);

  Ints permuted(const Ints& values) const {
    Ints result;
    for (const int64_t axis : permutation) result.push_back(values[axis]);
    return result;
  }

  TensorSpec infer(Inputs inputs) const {
    const Tensor& x = inputs[0];
    if (permutation.size() != x.rank()) {
      fail(name, "{} must list each axis of shape {} once, but its length is not that rank",
           permutation, x.shape());
    }
    [[maybe_unused]] const AxisSet distinct(name, permutation, x.rank());
    return with_shape(x.spec(), permuted(x.shape()));
  }

  Selection selection_of(const Tensor& x) const {
    return {permuted(x.shape()), permuted(row_major_strides(x.shape()))};
  }

  void view(const Views& call) const { view_selection(call, selection_of(call.inputs[0])); }
  void forward(Forward& call) const { read_selection(call, selection_of(call.input(0))); }

  void batch(Examples& call) const {
    Ints order = 0;
    for (const int64_t axis : permutation) order.push_back(behind_examples(axis));
    call.apply(TransposeOp{order});
  }

  void backward(Backward& call) const {
    Ints inverse = permutation;
    for (int axis = 0; axis < permutation.size(); ++axis) inverse[permutation[axis]] = axis;
    call.add_gradient(0, transpose(call.grad(), inverse));
  }
};

struct FlipOp {
  static constexpr const char* name = "flip";
  static constexpr bool is_linear = true;
  AxisSet axes;
  SPOOL_ATTRIBUTES(axes);

  TensorSpec infer(Inputs inputs) const { return inputs[0].spec(); }

  Selection selection_of(const Tensor& x) const {
    Selection selection{x.shape(), row_major_strides(x.shape())};
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (!axes.contains(axis)) continue;
      selection.offset += (x.dim(axis) - 1) * selection.strides[axis];
      selection.strides[axis] *= -1;
    }
    return selection;
  }

  void view(const Views& call) const { view_selection(call, selection_of(call.inputs[0])); }
  void forward(Forward& call) const { read_selection(call, selection_of(call.input(0))); }

  void batch(Examples& call) const { call.apply(FlipOp{axes.behind_examples()}); }

  void backward(Backward& call) const { call.add_gradient(0, apply_op(*this, call.take_grad())); }
};

struct BroadcastOp {
  static constexpr const char* name = "broadcast_to";
  static constexpr bool is_linear = true;
  Shape shape;
  SPOOL_ATTRIBUTES(shape);

  TensorSpec infer(Inputs inputs) const {
    if (broadcast_shapes(name, inputs[0].shape(), shape) != shape) {
      fail(name, "shape {} cannot shrink to {}; only dims of 1 are repeated", inputs[0].shape(),
           shape);
    }
    return with_shape(inputs[0].spec(), shape);
  }

  static Selection selection_of(const Tensor& x, const Shape& shape) {
    const Ints strides = row_major_strides(x.shape());
    Selection selection{shape, {}};
    for (int axis = -shape.rank(); axis < 0; ++axis) {
      selection.strides.push_back(axis < -x.rank() || x.dim(axis) == 1 ? 0 : strides[axis]);
    }
    return selection;
  }

  void view(const Views& call) const { view_selection(call, selection_of(call.inputs[0], shape)); }
  RowRule row_rule(Inputs /*inputs*/) const { return elementwise_rule; }
  void forward(Forward& call) const {
    read_selection(call, selection_of(call.input(0), call.output_spec().shape));
  }

  void batch(Examples& call) const {
    call.give(broadcast_to(call.take_aligned(0), with_examples(call.count(), shape)));
  }

  void backward(Backward& call) const {
    call.add_gradient(0, sum_to(call.take_grad(), call.input_spec(0).shape));
  }
};

}  // namespace

OpTypes permute_ops() { return op_types<TransposeOp, FlipOp, BroadcastOp>(); }

}  // namespace detail

Tensor transpose(const Tensor& x) {
  Ints reversed = detail::all_axes(x);
  std::reverse(reversed.begin(), reversed.end());
  return transpose(x, reversed);
}

Tensor transpose(const Tensor& x, const Ints& permutation) {
  return apply_op(detail::TransposeOp{permutation}, x);
}

Tensor flip(const Tensor& x, const Ints& axes) {
  return apply_op(detail::FlipOp{{"flip", axes, x.rank()}}, x);
}

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  return apply_op(detail::BroadcastOp{shape}, x);
}

}  // namespace spool
