// Reading along an axis by indices, and its adjoint.
#include "devices/kernels/index.h"

#include <spool/arrange.h>

#include "autograd/op/primitives.h"
#include "ops/arrange/strided.h"
#include "ops/shared/building_blocks.h"
#include "ops/shared/families.h"

namespace spool {
namespace detail {
namespace {

const int64_t* indices_of(const Tensor& indices) {
  return static_cast<const int64_t*>(data_of(indices));
}

struct CheckIndicesOp {
  static constexpr const char* name = "check_indices";
  const char* op;
  const char* noun;
  int64_t bound;
  SPOOL_ATTRIBUTES(op, noun, bound);

  std::array<TensorSpec, 0> infer(Inputs /*inputs*/) const { return {}; }

  void batch(Examples& call) const { call.apply(*this); }

  void forward(Forward& call) const {
    const Tensor& indices = call.input(0);
    kernels::launch(call.device(),
                    kernels::CheckIndices{op, noun, indices.numel(), bound, indices_of(indices)});
  }
};

/// Its input is i64 flags.
struct CheckNoneOp {
  static constexpr const char* name = "check_none";
  const char* op;
  const char* complaint;
  SPOOL_ATTRIBUTES(op, complaint);

  std::array<TensorSpec, 0> infer(Inputs /*inputs*/) const { return {}; }

  void batch(Examples& call) const { call.apply(*this); }

  void forward(Forward& call) const {
    const Tensor& flags = call.input(0);
    kernels::launch(call.device(), kernels::CheckIndices{op, nullptr, flags.numel(), 1,
                                                         indices_of(flags), complaint});
  }
};

/// For vmap: each example's indices into x, once that has its examples merged into `axis`.
Tensor indices_into_merged(Examples& call, int axis) {
  const Tensor indices = call.take(1);
  const Tensor places = arange(call.count(), {.dtype = DType::i64, .device = indices.device()});
  return indices + along_axis(places * call.shape(0)[axis], 0, indices.rank());
}

/// The inputs are x and checked indices.
struct TakeOp {
  static constexpr const char* name = "take";
  static constexpr bool is_linear = true;
  int axis;
  SPOOL_ATTRIBUTES(axis);

  TensorSpec infer(Inputs inputs) const {
    return with_shape(inputs[0].spec(), spliced(inputs[0].shape(), axis, 1, inputs[1].shape()));
  }

  void forward(Forward& call) const {
    const Tensor& x = call.input(0);
    const Tensor& indices = call.input(1);
    kernels::launch(
        call.device(),
        kernels::Gather{x.dtype(), kernels::extents_around(x.shape(), axis, axis), indices.numel(),
                        indices_of(indices), data_of(x), call.output_data()});
  }

  void batch(Examples& call) const {
    if (!call.is_mapped(1)) return call.apply(TakeOp{axis + 1}, 0b10);
    const Tensor taken = call.is_mapped(0) ? apply_op(*this, call.take_merged(0, axis),
                                                      indices_into_merged(call, axis))
                                           : apply_op(*this, call.take(0), call.take(1));
    call.give(move_axis(taken, axis, 0));
  }

  void save(Save& call) const { call.input(1); }
  void backward(Backward& call) const;
};

/// The inputs are x, checked indices and updates.
struct ScatterAddOp {
  static constexpr const char* name = "scatter_add";
  static constexpr bool is_linear = true;
  static constexpr unsigned overwritable_inputs = 0b1;
  int axis;
  SPOOL_ATTRIBUTES(axis);

  TensorSpec infer(Inputs inputs) const {
    require_number(name, inputs[0]);
    require_same_dtype(name, inputs[0], inputs[2]);
    if (const Shape taken = TakeOp{axis}.infer(inputs).shape; inputs[2].shape() != taken) {
      fail(name, "the updates have shape {}, but indices {} on axis {} of {} need shape {}",
           inputs[2].shape(), inputs[1].shape(), axis, inputs[0].shape(), taken);
    }
    return inputs[0].spec();
  }

  void forward(Forward& call) const {
    const Tensor& x = call.input(0);
    const Tensor& indices = call.input(1);
    kernels::launch(call.device(),
                    kernels::ScatterAdd{x.dtype(), kernels::extents_around(x.shape(), axis, axis),
                                        indices.numel(), indices_of(indices),
                                        data_of(call.input(2)), start_from(x, call.output_data())});
  }

  void batch(Examples& call) const {
    if (!call.is_mapped(1)) return call.apply(ScatterAddOp{axis + 1}, 0b10);
    const Tensor updates = move_axis(call.take_all(2), 0, axis);
    call.give(call.unmerged(
        apply_op(*this, call.take_merged(0, axis), indices_into_merged(call, axis), updates),
        axis));
  }

  void save(Save& call) const {
    if (call.wants(2)) call.input(1);
  }

  void backward(Backward& call) const {
    if (call.wants(2)) call.add_gradient(2, apply_op(TakeOp{axis}, call.grad(), call.input(1)));
    call.add_gradient(0, call.take_grad());
  }
};

void TakeOp::backward(Backward& call) const {
  // Many lookups in one large table then cost one table of zeros, not one each.
  Tensor total = take_gradient_so_far(call);
  if (!total.defined()) total = filled(call.input_spec(0), 0);
  call.add_gradient(
      0, apply_op(ScatterAddOp{axis}, std::move(total), call.input(1), call.take_grad()));
}

}  // namespace

OpTypes index_ops() { return op_types<CheckIndicesOp, CheckNoneOp, TakeOp, ScatterAddOp>(); }

Tensor checked_indices(const char* op, const char* noun, const Tensor& indices, int64_t bound) {
  if (is_floating(indices.dtype()) || indices.dtype() == DType::boolean) {
    fail(op, "each {} must have dtype i32, i64 or u8, but they are {}", noun, indices.spec());
  }
  Tensor wide = indices.dtype() == DType::i64 ? indices : cast(indices, DType::i64);
  if (wide.numel() > 0) apply_op(CheckIndicesOp{op, noun, bound}, wide);
  return wide;
}

void require_none(const char* op, const Tensor& flags, const char* complaint) {
  if (flags.numel() > 0) apply_op(CheckNoneOp{op, complaint}, cast(flags, DType::i64));
}

CheckedLabels checked_labels(const char* op, const Tensor& labels, int64_t classes,
                             std::optional<int64_t> ignore_index) {
  if (!ignore_index || is_floating(labels.dtype()) || labels.dtype() == DType::boolean) {
    return {checked_indices(op, "label", labels, classes), {}};
  }
  const Tensor wide = cast(labels, DType::i64);
  const Tensor counted = not_equal(wide, *ignore_index);
  return {checked_indices(op, "label", where(counted, wide, 0), classes), counted};
}

}  // namespace detail

Tensor take(const Tensor& x, const Tensor& indices, int64_t axis) {
  const int along = detail::resolve_axis("take", axis, x.rank());
  return apply_op(detail::TakeOp{along}, x,
                  detail::checked_indices("take", "index", indices, x.dim(along)));
}

Tensor take_along_axis(const Tensor& x, const Tensor& indices, int64_t axis) {
  constexpr const char* op = "take_along_axis";
  const int along = detail::resolve_axis(op, axis, x.rank());
  if (indices.rank() != x.rank()) {
    detail::fail(op, "indices {} must have the rank of shape {}; use unsqueeze, or take",
                 indices.shape(), x.shape());
  }
  detail::broadcast_shapes(op, detail::spliced(x.shape(), along, 1, 1), indices.shape());
  const Ints strides = detail::row_major_strides(x.shape());
  Tensor offsets = detail::checked_indices(op, "index", indices, x.dim(along)) * strides[along];
  for (int other = 0; other < x.rank(); ++other) {
    if (other == along) continue;
    const Tensor places = arange(x.dim(other), {.dtype = DType::i64, .device = indices.device()});
    offsets += detail::along_axis(places * strides[other], other, x.rank());
  }
  return apply_op(detail::TakeOp{0}, flatten(x), offsets);
}

Tensor scatter_add(Tensor x, const Tensor& indices, const Tensor& updates, int64_t axis) {
  const int along = detail::resolve_axis("scatter_add", axis, x.rank());
  Tensor checked = detail::checked_indices("scatter_add", "index", indices, x.dim(along));
  return apply_op(detail::ScatterAddOp{along}, std::move(x), std::move(checked), updates);
}

Tensor one_hot(const Tensor& labels, int64_t classes, DType dtype) {
  detail::require_at_least("one_hot", "the number of classes", classes, 1);
  const Tensor column = unsqueeze(detail::checked_indices("one_hot", "label", labels, classes), -1);
  return cast(equal(column, arange(classes, {.dtype = DType::i64, .device = labels.device()})),
              dtype);
}

}  // namespace spool
