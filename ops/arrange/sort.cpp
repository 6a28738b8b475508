// Sorting. Only the order is an op: values are looked up by it, which gives their gradients.
#include <spool/arrange.h>
#include <spool/reduce.h>

#include "devices/kernels/index.h"
#include "ops/shared/checks.h"
#include "ops/shared/families.h"

namespace spool {
namespace {

/// The positions of the first `count` elements in sorted order.
struct ArgsortOp {
  static constexpr const char* name = "argsort";
  int axis;
  int64_t count;
  bool descending;
  SPOOL_ATTRIBUTES(axis, count, descending);

  TensorSpec infer(Inputs inputs) const {
    Ints dims = inputs[0].shape();
    if (dims[axis] > kernels::Argsort::longest_line) {
      detail::fail(name, "axis {} of shape {} is too long: the limit is 2^32", axis, dims);
    }
    dims[axis] = count;
    return {dims, DType::i64, inputs[0].device()};
  }

  detail::RowRule row_rule(Inputs /*inputs*/) const { return detail::rule_along(axis); }

  void forward(Forward& call) const {
    const Tensor& x = call.input(0);
    kernels::launch(
        call.device(),
        kernels::Argsort{x.dtype(), kernels::extents_around(x.shape(), axis, axis), count,
                         descending, detail::data_of(x), call.output<int64_t>()});
  }
};

}  // namespace

detail::OpTypes detail::sort_ops() { return op_types<ArgsortOp>(); }

Tensor argsort(const Tensor& x, int64_t axis, const SortOptions& options) {
  const int along = detail::resolve_axis("argsort", axis, x.rank());
  return apply_op(ArgsortOp{along, x.dim(along), options.descending}, x);
}

SortResult sort(const Tensor& x, int64_t axis, const SortOptions& options) {
  const Tensor indices = argsort(x, detail::resolve_axis("sort", axis, x.rank()), options);
  return {take_along_axis(x, indices, axis), indices};
}

SortResult top_k(const Tensor& x, int64_t k, int64_t axis, const TopKOptions& options) {
  const int along = detail::resolve_axis("top_k", axis, x.rank());
  if (k < 0 || k > x.dim(along)) {
    detail::fail("top_k", "k is {}, but must be from 0 to {}, the extent of axis {} of shape {}", k,
                 x.dim(along), axis, x.shape());
  }
  const Tensor indices = k == 1 && options.largest && detail::is_number(x.dtype())
                             ? argmax(x, along, {.keepdims = true})
                             : apply_op(ArgsortOp{along, k, options.largest}, x);
  return {take_along_axis(x, indices, along), indices};
}

}  // namespace spool
