// New shapes over the same storage.
#include <spool/arrange.h>

#include <algorithm>

#include "autograd/tape/sweep.h"
#include "ops/arrange/strided.h"
#include "ops/shared/building_blocks.h"
#include "ops/shared/families.h"

namespace spool {
namespace detail {
namespace {

struct ReshapeOp {
  static constexpr const char* name = "reshape";
  static constexpr bool is_linear = true;
  Ints wanted;
  SPOOL_ATTRIBUTES(wanted);

  TensorSpec infer(Inputs inputs) const {
    const Tensor& x = inputs[0];
    Ints dims = wanted;
    int64_t* const open = std::find(dims.begin(), dims.end(), -1);
    if (open != dims.end()) *open = 1;
    if (std::any_of(dims.begin(), dims.end(), [](int64_t dim) { return dim < 0; })) {
      fail(name, "shape {} is not valid: one entry may be -1, and no other negative", wanted);
    }
    if (open != dims.end()) {
      const int64_t rest = Shape(dims).numel();
      if (rest == 0)
        fail(name, "the -1 in shape {} could be anything, since another dim is 0", wanted);
      *open = x.numel() / rest;
    }
    const Shape shape = dims;
    if (shape.numel() != x.numel()) {
      fail(name, "shape {} has {} elements, which do not make shape {}", x.shape(), x.numel(),
           wanted);
    }
    return with_shape(x.spec(), shape);
  }

  void view(const Views& call) const { call.declare(0, call.inputs[0]); }

  void backward(Backward& call) const {
    call.add_gradient(0, reshape(call.take_grad(), call.input_spec(0).shape));
  }
};

}  // namespace

Tensor take_gradient_so_far(Backward& call) {
  Tensor total = Sweep::take_accumulated(call, 0, op_type<ReshapeOp>);
  const Shape& shape = call.input_spec(0).shape;
  if (!total.defined() || total.shape() == shape) return total;
  return reshape(std::move(total), shape);
}

OpTypes reshape_ops() { return op_types<ReshapeOp>(); }

Tensor along_axis(Tensor values, int axis, int rank) {
  Ints shape = values.shape();
  for (int later = axis + 1; later < rank; ++later) shape.push_back(1);
  return shape.size() == 1 ? values : reshape(std::move(values), shape);
}

}  // namespace detail

Tensor reshape(Tensor x, const Ints& shape) {
  return apply_op(detail::ReshapeOp{shape}, std::move(x));
}

Tensor flatten(Tensor x, int64_t first_axis) {
  const int first = detail::resolve_axis("flatten", first_axis, std::max(x.rank(), 1));
  int64_t merged = 1;
  for (int axis = first; axis < x.rank(); ++axis) merged *= x.dim(axis);
  const Ints dims = detail::spliced(x.shape(), first, x.rank() - first, merged);
  return reshape(std::move(x), dims);
}

Tensor squeeze(Tensor x, int64_t axis) {
  const int removed = detail::resolve_axis("squeeze", axis, x.rank());
  if (x.dim(removed) != 1)
    detail::fail("squeeze", "axis {} of shape {} does not have extent 1", axis, x.shape());
  const Ints dims = detail::spliced(x.shape(), removed, 1, {});
  return reshape(std::move(x), dims);
}

Tensor unsqueeze(Tensor x, int64_t axis) {
  const Ints dims =
      detail::spliced(x.shape(), detail::resolve_axis("unsqueeze", axis, x.rank() + 1), 0, 1);
  return reshape(std::move(x), dims);
}

}  // namespace spool
