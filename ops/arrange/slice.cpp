// Cutting a block out of a tensor, and its adjoint: setting one into a larger tensor.
#include <spool/arrange.h>

#include <algorithm>

#include "autograd/op/primitives.h"
#include "ops/arrange/strided.h"
#include "ops/shared/families.h"

namespace spool {
namespace detail {
namespace {

struct SliceOp {
  static constexpr const char* name = "slice";
  static constexpr bool is_linear = true;
  Selection selection;
  bool may_share = true;
  SPOOL_ATTRIBUTES(selection, may_share);

  TensorSpec infer(Inputs inputs) const { return with_shape(inputs[0].spec(), selection.shape); }
  void view(const Views& call) const {
    if (may_share) view_selection(call, selection);
  }
  void forward(Forward& call) const { read_selection(call, selection); }
  void batch(Examples& call) const {
    call.apply(SliceOp{selection.of_each(call.count(), call.shape(0)), may_share});
  }

  void backward(Backward& call) const;
};

struct PadOp {
  static constexpr const char* name = "pad";
  Selection selection;
  Shape whole;
  Scalar value = 0;
  SPOOL_ATTRIBUTES(selection, whole, value);

  TensorSpec infer(Inputs inputs) const {
    element_bits(name, value, inputs[0].dtype());
    return with_shape(inputs[0].spec(), whole);
  }

  void view(const Views& call) const { view_if_unchanged(call); }

  void forward(Forward& call) const {
    fill_output(call, value);
    write_selection(call.output_data(), selection, call.input(0));
  }

  void batch(Examples& call) const {
    call.apply(
        PadOp{selection.of_each(call.count(), whole), with_examples(call.count(), whole), value});
  }

  void backward(Backward& call) const {
    call.add_gradient(0, apply_op(SliceOp{selection}, call.take_grad()));
  }
};

struct SliceUpdateOp {
  static constexpr const char* name = "slice_update";
  static constexpr bool is_linear = true;
  static constexpr unsigned overwritable_inputs = 0b1;
  Selection selection;
  SPOOL_ATTRIBUTES(selection);

  TensorSpec infer(Inputs inputs) const {
    require_same_dtype(name, inputs[0], inputs[1]);
    return inputs[0].spec();
  }

  void forward(Forward& call) const {
    write_selection(start_from(call.input(0), call.output_data()), selection, call.input(1));
  }

  void batch(Examples& call) const {
    call.apply(SliceUpdateOp{selection.of_each(call.count(), call.shape(0))});
  }

  void backward(Backward& call) const {
    // A part that shared the whole's storage would keep that from being overwritten below.
    const SliceOp copy_out{selection, !call.wants(0)};
    if (call.wants(1)) call.add_gradient(1, apply_op(copy_out, call.grad()));
    if (call.wants(0))
      call.add_gradient(0, apply_op(*this, call.take_grad(), filled(call.input_spec(1), 0)));
  }
};

void SliceOp::backward(Backward& call) const {
  Tensor total = take_gradient_so_far(call);
  if (!total.defined()) {
    call.add_gradient(0, apply_op(PadOp{selection, call.input_spec(0).shape}, call.take_grad()));
    return;
  }
  // Each further slice of one tensor then costs its own size, not the whole's.
  Tensor part = add_alike(apply_op(*this, total), call.take_grad());
  call.add_gradient(0, apply_op(SliceUpdateOp{selection}, std::move(total), std::move(part)));
}

}  // namespace

OpTypes slice_ops() { return op_types<SliceOp, PadOp, SliceUpdateOp>(); }

}  // namespace detail

Tensor slice(const Tensor& x, const Ints& starts, const Ints& stops, const Ints& steps) {
  if (starts.size() > x.rank() || stops.size() != starts.size() ||
      (!steps.empty() && steps.size() != starts.size())) {
    detail::fail(
        "slice",
        "starts {}, stops {} and steps {} must have one length, at most the rank of shape {}",
        starts, stops, steps, x.shape());
  }
  Ints firsts;
  Ints strides;
  Ints extents = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool given = axis < starts.size();
    const int64_t size = x.dim(axis);
    const auto clipped = [size](int64_t at) {
      return std::clamp<int64_t>(at < 0 ? at + size : at, 0, size);
    };
    const int64_t step = given && !steps.empty() ? steps[axis] : 1;
    if (step < 1)
      detail::fail("slice", "steps {} must be positive; use flip to reverse an axis", steps);
    const int64_t first = given ? clipped(starts[axis]) : 0;
    const int64_t stop = given ? clipped(stops[axis]) : size;
    firsts.push_back(first);
    strides.push_back(step);
    extents[axis] = stop > first ? (stop - first - 1) / step + 1 : 0;
  }
  return apply_op(detail::SliceOp{detail::block_of(x.shape(), extents, firsts, strides)}, x);
}

Tensor slice_update(Tensor x, const Tensor& update, const Ints& starts) {
  if (update.rank() != x.rank() || starts.size() != x.rank()) {
    detail::fail("slice_update", "the update {} and starts {} must have the rank of shape {}",
                 update.shape(), starts, x.shape());
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (starts[axis] < 0 || starts[axis] > x.dim(axis) - update.dim(axis)) {
      detail::fail("slice_update", "an update of shape {} at {} does not lie within shape {}",
                   update.shape(), starts, x.shape());
    }
  }
  const detail::SliceUpdateOp op{detail::block_of(x.shape(), update.shape(), starts)};
  return apply_op(op, std::move(x), update);
}

std::string to_string(const Margins& margins) {
  std::string text = "[";
  for (const auto& [before, after] : margins) {
    if (text.size() > 1) text += ',';
    text += to_string(Ints(before, after));
  }
  return text + ']';
}

Tensor pad(const Tensor& x, const Margins& paddings, Scalar value) {
  if (paddings.size() != x.rank()) {
    detail::fail("pad",
                 "paddings {} must have one entry for each axis of shape {}, whose rank is {}",
                 to_string(paddings), x.shape(), x.rank());
  }
  Ints starts;
  Ints dims = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    const auto [before, after] = paddings[axis];
    if (before < 0 || after < 0)
      detail::fail("pad", "paddings {} must not be negative; use slice to crop",
                   to_string(paddings));
    if (__builtin_add_overflow(dims[axis], before, &dims[axis]) ||
        __builtin_add_overflow(dims[axis], after, &dims[axis])) {
      detail::fail("pad", "paddings {} are too large", to_string(paddings));
    }
    starts.push_back(before);
  }
  const Shape whole = dims;
  return apply_op(detail::PadOp{detail::block_of(whole, x.shape(), starts), whole, value}, x);
}

}  // namespace spool
