// Reductions and running sums that have kernels of their own.
#include "devices/kernels/reduce.h"

#include <spool/arrange.h>
#include <spool/reduce.h>
#include <spool/tape.h>

#include <limits>

#include "ops/shared/axis_set.h"
#include "ops/shared/building_blocks.h"
#include "ops/shared/families.h"

namespace spool {
namespace detail {
namespace {

using kernels::ReduceFn;

/// Reduces each run of neighbouring axes in turn, innermost first.
void reduce_runs(Forward& call, AxisSet axes, ReduceFn fn, double divisor) {
  Tensor x = call.input(0);
  for (int last = x.rank() - 1; last >= 0; --last) {
    if (!axes.contains(last) || x.dim(last) == 1) continue;
    int first = last;
    while (first > 0 && (axes.contains(first - 1) || x.dim(first - 1) == 1)) --first;
    Ints dims = x.shape();
    for (int axis = first; axis <= last; ++axis) dims[axis] = 1;
    const bool is_last = Shape(dims).numel() == call.output_spec().shape.numel();
    Tensor y =
        is_last ? Tensor() : TensorAccess::allocate(dims, x.dtype(), TensorAccess::memory(x));
    const kernels::AxisExtents extents = kernels::extents_around(x.shape(), first, last);
    // A mean's earlier runs divide too, lest their sums overflow.
    const double part =
        divisor == 1 || is_last ? divisor : 1 / kernels::overflow_guard(extents.length);
    void* const into = is_last ? call.output_data() : TensorAccess::writable(y);
    kernels::launch(x.device(), kernels::Reduce{fn, x.dtype(), extents, data_of(x), into, part});
    if (is_last) return;
    divisor /= part;
    x = std::move(y);
  }
}

template <bool averages>
struct SumOp {
  static constexpr const char* name = averages ? "mean" : "sum";
  static constexpr bool is_linear = true;
  AxisSet axes;
  bool keepdims;
  SPOOL_ATTRIBUTES(axes, keepdims);

  TensorSpec infer(Inputs inputs) const {
    (averages ? require_float : require_number)(name, inputs[0]);
    return with_shape(inputs[0].spec(), axes.reduced(inputs[0].shape(), keepdims));
  }

  void view(const Views& call) const { view_if_unchanged(call); }

  RowRule row_rule(Inputs inputs) const {
    if (!axes.contains(0)) return {RowRule::apart};
    const Tensor& x = inputs[0];
    const int64_t terms = axes.extent(x.shape());
    return {averages ? RowRule::averaged : RowRule::summed, terms == x.numel(),
            terms > x.dim(0) ? 1 : 2};
  }

  void forward(Forward& call) const {
    const Tensor& x = call.input(0);
    if (x.numel() == 0) {
      fill_output(call, averages ? std::numeric_limits<double>::quiet_NaN() : 0);
      return;
    }
    const double divisor = averages ? static_cast<double>(axes.extent(x.shape())) : 1;
    reduce_runs(call, axes, ReduceFn::sum, divisor);
  }

  void batch(Examples& call) const { call.apply(SumOp{axes.behind_examples(), keepdims}); }

  void backward(Backward& call) const {
    const Shape& shape = call.input_spec(0).shape;
    Tensor dy = reshape(call.take_grad(), axes.reduced(shape, true));
    if (averages) dy = std::move(dy) / axes.extent(shape);
    call.add_gradient(0, broadcast_to(dy, shape));
  }
};

void require_elements(const char* op, const Tensor& x, AxisSet axes) {
  require_number(op, x);
  if (axes.extent(x.shape()) == 0)
    fail(op, "an axis to reduce is empty in shape {}, so nothing can win", x.shape());
}

template <ReduceFn fn>
struct ExtremeOp {
  static constexpr const char* name = fn == ReduceFn::max ? "max" : "min";
  AxisSet axes;
  bool keepdims;
  SPOOL_ATTRIBUTES(axes, keepdims);

  TensorSpec infer(Inputs inputs) const {
    require_elements(name, inputs[0], axes);
    return with_shape(inputs[0].spec(), axes.reduced(inputs[0].shape(), keepdims));
  }

  void view(const Views& call) const { view_if_unchanged(call); }
  RowRule row_rule(Inputs /*inputs*/) const {
    return {axes.contains(0) ? RowRule::mixed : RowRule::apart};
  }
  void forward(Forward& call) const { reduce_runs(call, axes, fn, 1); }

  void batch(Examples& call) const { call.apply(ExtremeOp{axes.behind_examples(), keepdims}); }

  void save(Save& call) const {
    call.input(0);
    call.output();
  }

  void backward(Backward& call) const {
    const Tensor& x = call.input(0);
    const Shape kept = axes.reduced(x.shape(), true);
    Tensor won = without_recording([&] { return ties(x, reshape(call.output(), kept)); });
    const Tensor share = reshape(call.take_grad(), kept) / sum_to(won, kept);
    call.add_gradient(0, mul_or_zero(std::move(won), share));
  }
};

template <ReduceFn fn>
struct ArgExtremeOp {
  static constexpr const char* name = fn == ReduceFn::argmax ? "argmax" : "argmin";
  int64_t axis;
  bool keepdims;
  SPOOL_ATTRIBUTES(axis, keepdims);

  TensorSpec infer(Inputs inputs) const {
    const AxisSet axes(name, axis, inputs[0].rank());
    require_elements(name, inputs[0], axes);
    return {axes.reduced(inputs[0].shape(), keepdims), DType::i64, inputs[0].device()};
  }

  void batch(Examples& call) const { call.apply(ArgExtremeOp{behind_examples(axis), keepdims}); }

  void forward(Forward& call) const {
    const Tensor& x = call.input(0);
    const int along = resolve_axis(name, axis, x.rank());
    kernels::launch(call.device(),
                    kernels::Reduce{fn, x.dtype(), kernels::extents_around(x.shape(), along, along),
                                    data_of(x), call.output_data()});
  }
};

struct CumsumOp {
  static constexpr const char* name = "cumsum";
  static constexpr bool is_linear = true;
  int axis;
  bool reverse;
  SPOOL_ATTRIBUTES(axis, reverse);

  TensorSpec infer(Inputs inputs) const {
    require_number(name, inputs[0]);
    return inputs[0].spec();
  }

  void forward(Forward& call) const {
    const Tensor& x = call.input(0);
    kernels::launch(call.device(),
                    kernels::Scan{x.dtype(), kernels::extents_around(x.shape(), axis, axis),
                                  reverse, data_of(x), call.output_data()});
  }

  void batch(Examples& call) const { call.apply(CumsumOp{axis + 1, reverse}); }

  void backward(Backward& call) const {
    call.add_gradient(0, apply_op(CumsumOp{axis, !reverse}, call.take_grad()));
  }
};

template <class Op>
Tensor reduce_with(const Tensor& x, const Ints& axes, const ReduceOptions& options) {
  return apply_op(Op{AxisSet(Op::name, axes, x.rank()), options.keepdims}, x);
}

Tensor widened_for_sum(const Tensor& x) { return is_floating(x.dtype()) ? x : cast(x, DType::i64); }

}  // namespace

OpTypes reduce_ops() {
  return op_types<SumOp<false>, SumOp<true>, ExtremeOp<ReduceFn::max>, ExtremeOp<ReduceFn::min>,
                  ArgExtremeOp<ReduceFn::argmax>, ArgExtremeOp<ReduceFn::argmin>, CumsumOp>();
}

Tensor sum_to(Tensor x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (is_half_float(x.dtype())) return cast(sum_to(cast(x, DType::f32), shape), x.dtype());
  const int added = x.rank() - shape.rank();
  AxisSet axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis < added || shape[axis - added] == 1) axes.insert(axis);
  }
  Tensor total = apply_op(SumOp<false>{axes, true}, std::move(x));
  return added == 0 ? total : reshape(std::move(total), shape);
}

}  // namespace detail

Tensor sum(const Tensor& x) { return sum(x, detail::all_axes(x)); }
Tensor sum(const Tensor& x, const Ints& axes, const ReduceOptions& options) {
  return detail::reduce_with<detail::SumOp<false>>(detail::widened_for_sum(x), axes, options);
}

Tensor mean(const Tensor& x) { return mean(x, detail::all_axes(x)); }
Tensor mean(const Tensor& x, const Ints& axes, const ReduceOptions& options) {
  return detail::reduce_with<detail::SumOp<true>>(x, axes, options);
}

Tensor max(const Tensor& x) { return max(x, detail::all_axes(x)); }
Tensor max(const Tensor& x, const Ints& axes, const ReduceOptions& options) {
  return detail::reduce_with<detail::ExtremeOp<kernels::ReduceFn::max>>(x, axes, options);
}

Tensor min(const Tensor& x) { return min(x, detail::all_axes(x)); }
Tensor min(const Tensor& x, const Ints& axes, const ReduceOptions& options) {
  return detail::reduce_with<detail::ExtremeOp<kernels::ReduceFn::min>>(x, axes, options);
}

Tensor argmax(const Tensor& x, int64_t axis, const ReduceOptions& options) {
  return apply_op(detail::ArgExtremeOp<kernels::ReduceFn::argmax>{axis, options.keepdims}, x);
}

Tensor argmin(const Tensor& x, int64_t axis, const ReduceOptions& options) {
  return apply_op(detail::ArgExtremeOp<kernels::ReduceFn::argmin>{axis, options.keepdims}, x);
}

Tensor cumsum(const Tensor& x, int64_t axis) {
  return apply_op(detail::CumsumOp{detail::resolve_axis("cumsum", axis, x.rank()), false},
                  detail::widened_for_sum(x));
}

}  // namespace spool
