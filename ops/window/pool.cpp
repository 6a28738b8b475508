// Max and average pools, and their gradients.
#include <spool/fill.h>
#include <spool/pool.h>
#include <spool/tape.h>

#include "ops/shared/checks.h"
#include "ops/shared/families.h"
#include "ops/window/window_frame.h"

namespace spool {
namespace detail {
namespace {

using RouteDirection = kernels::WinnerRoute::Direction;
using IndexDirection = kernels::WinnerIndex::Direction;

/// Takes values and winners. Each direction is the other's gradient.
struct WinnerRouteOp {
  static constexpr const char* name = "max_pool_grad";
  static constexpr bool is_linear = true;
  KernelWindow at;
  RouteDirection direction;
  SPOOL_ATTRIBUTES(at, direction);

  bool to_input() const { return direction == RouteDirection::to_input; }
  TensorSpec infer(Inputs inputs) const {
    return with_shape(inputs[0].spec(), to_input() ? at.input : at.output);
  }
  RowRule row_rule(Inputs /*inputs*/) const { return {at.images(RowRule::apart)}; }
  void forward(Forward& call) const {
    kernels::launch(
        call.device(),
        kernels::WinnerRoute{direction, call.input(0).dtype(), at.window_of(call), at.input[-1],
                             data_of(call.input(1)), data_of(call.input(0)), call.output_data()});
  }
  void batch(Examples& call) const {
    WinnerRouteOp all = *this;
    all.at.apply_to_examples(call, all);
  }
  void save(Save& call) const { call.input(1); }
  void backward(Backward& call) const {
    const WinnerRouteOp adjoint{at,
                                to_input() ? RouteDirection::to_output : RouteDirection::to_input};
    call.add_gradient(0, apply_op(adjoint, call.take_grad(), call.input(1)));
  }
};

/// Gives the maxima and their winners, which are empty unless asked for.
struct MaxPoolOp {
  static constexpr const char* name = "max_pool";
  KernelWindow at;
  Nans nans;
  bool with_winners;
  SPOOL_ATTRIBUTES(at, nans, with_winners);

  std::array<TensorSpec, 2> infer(Inputs inputs) const {
    return {with_shape(inputs[0].spec(), at.output),
            TensorSpec{with_winners ? at.output : Shape(0), kernels::winner_dtype(at.window),
                       inputs[0].device()}};
  }
  RowRule row_rule(Inputs /*inputs*/) const { return {at.images(RowRule::apart)}; }
  void forward(Forward& call) const {
    kernels::launch(call.device(), kernels::MaxPool{call.input(0).dtype(), at.window_of(call),
                                                    at.input[-1], nans == Nans::propagate,
                                                    data_of(call.input(0)), call.output_data(0),
                                                    with_winners ? call.output_data(1) : nullptr});
  }
  void batch(Examples& call) const {
    MaxPoolOp all = *this;
    all.at.apply_to_examples(call, all);
  }
  void save(Save& call) const { call.output(1); }
  void backward(Backward& call) const {
    call.add_gradient(
        0, apply_op(WinnerRouteOp{at, RouteDirection::to_input}, call.take_grad(), call.output(1)));
  }
};

struct WinnerIndexOp {
  static constexpr const char* name = "max_pool_argmax";
  static constexpr bool cannot_wait = true;
  kernels::WinnerIndex translation;
  Shape shape;

  static void list_attributes(const WinnerIndexOp& self, Attributes& list) {
    const auto& [direction, op, window, channels, run, inputs, outputs, from, to] =
        self.translation;
    list.add_each("direction, op, window, channels, channel_window, input_strides, output_strides",
                  direction, op, window, channels, run, inputs, outputs);
    list.add("shape", self.shape);
  }

  TensorSpec infer(Inputs inputs) const {
    const bool to_index = translation.direction == IndexDirection::to_index;
    return {shape, to_index ? DType::i64 : kernels::winner_dtype(translation.window),
            inputs[0].device()};
  }
  void forward(Forward& call) const {
    kernels::WinnerIndex kernel = translation;
    kernel.from = data_of(call.input(0));
    kernel.to = call.output_data();
    kernels::launch(call.device(), kernel);
  }
};

/// The average pool or its adjoint; each is the other's gradient.
template <bool adjoint>
struct AvgPoolOp {
  static constexpr const char* name = adjoint ? "avg_pool_grad" : "avg_pool";
  static constexpr bool is_linear = true;
  KernelWindow at;
  bool count_padding;
  SPOOL_ATTRIBUTES(at, count_padding);

  TensorSpec infer(Inputs inputs) const {
    return with_shape(inputs[0].spec(), adjoint ? at.input : at.output);
  }
  RowRule row_rule(Inputs /*inputs*/) const { return {at.images(RowRule::apart)}; }
  void forward(Forward& call) const {
    kernels::launch(call.device(), kernels::AvgPool{call.input(0).dtype(), at.window_of(call),
                                                    at.input[-1], count_padding, adjoint,
                                                    data_of(call.input(0)), call.output_data()});
  }
  void batch(Examples& call) const {
    AvgPoolOp all = *this;
    all.at.apply_to_examples(call, all);
  }
  void backward(Backward& call) const {
    call.add_gradient(0, apply_op(AvgPoolOp<!adjoint>{at, count_padding}, call.take_grad()));
  }
};

WindowFrame pool_frame(const char* op, const Shape& input, PoolKind kind,
                       const PoolOptions& options) {
  return WindowFrame(WindowGeometry(op, input, kind, options));
}

std::array<Tensor, 2> maxima_and_winners(const WindowFrame& frame, const Tensor& x, Nans nans,
                                         bool with_winners) {
  require_number(frame.geometry().op(), x);
  return apply_op(MaxPoolOp{frame.kernel(), nans, with_winners}, frame.input_to_kernel(x));
}

Tensor winners_from_argmax(const WindowFrame& frame, const Tensor& argmax, bool batch_in_index) {
  if (argmax.dtype() != DType::i64 && argmax.dtype() != DType::i32) {
    fail(frame.geometry().op(), "argmax must have dtype i64 or i32, but it is {}", argmax.spec());
  }
  frame.geometry().require_output("argmax", argmax.shape());
  return apply_op(WinnerIndexOp{frame.winner_index(IndexDirection::to_winner, batch_in_index),
                                frame.kernel().output},
                  cast(argmax, DType::i64));
}

/// The frame of an op that takes `dy`, which stands in for a pool's output, back to its input.
WindowFrame pool_gradient_frame(const char* op, const Shape& input, const Tensor& dy, PoolKind kind,
                                const PoolOptions& options, std::string_view noun = "dy") {
  const WindowFrame frame(WindowGeometry::of_gradient(op, input, dy.shape(), kind, options, noun));
  require_float(op, dy);
  return frame;
}

Tensor sum_at_winners(const WindowFrame& frame, const Tensor& values, const Tensor& winners) {
  return apply_op(WinnerRouteOp{frame.kernel(), RouteDirection::to_input}, values, winners);
}

}  // namespace

OpTypes pool_ops() {
  return op_types<MaxPoolOp, WinnerRouteOp, WinnerIndexOp, AvgPoolOp<false>, AvgPoolOp<true>>();
}

}  // namespace detail

Tensor max_pool(const Tensor& x, const PoolOptions& options) {
  const auto frame = detail::pool_frame("max_pool", x.shape(), detail::PoolKind::max, options);
  auto [y, winners] = detail::maxima_and_winners(frame, x, options.nans, is_tracked(x));
  return frame.output_from_kernel(std::move(y));
}

MaxPoolResult max_pool_with_argmax(const Tensor& x, const PoolOptions& options) {
  const auto frame =
      detail::pool_frame("max_pool_with_argmax", x.shape(), detail::PoolKind::max, options);
  auto [y, winners] = detail::maxima_and_winners(frame, x, options.nans, true);
  const detail::WinnerIndexOp to_argmax{
      frame.winner_index(detail::IndexDirection::to_index, options.batch_in_index),
      frame.geometry().output_dims()};
  return {frame.output_from_kernel(std::move(y)), apply_op(to_argmax, winners)};
}

Tensor avg_pool(const Tensor& x, const PoolOptions& options) {
  const auto frame = detail::pool_frame("avg_pool", x.shape(), detail::PoolKind::average, options);
  detail::require_float("avg_pool", x);
  return frame.output_from_kernel(apply_op(
      detail::AvgPoolOp<false>{frame.kernel(), options.count_padding}, frame.input_to_kernel(x)));
}

Tensor max_pool_grad(const Tensor& x, const Tensor& dy, const PoolOptions& options) {
  const char* const op = "max_pool_grad";
  const auto frame = detail::pool_gradient_frame(op, x.shape(), dy, detail::PoolKind::max, options);
  detail::require_same_dtype(op, x, dy);
  const Tensor values = frame.output_to_kernel(dy);
  const Tensor winners = detail::maxima_and_winners(frame, detach(x), options.nans, true)[1];
  return frame.input_from_kernel(detail::sum_at_winners(frame, values, winners));
}

Tensor max_pool_grad_with_argmax(const Tensor& dy, const Tensor& argmax, const Shape& input_shape,
                                 const PoolOptions& options) {
  const auto frame = detail::pool_gradient_frame("max_pool_grad_with_argmax", input_shape, dy,
                                                 detail::PoolKind::max, options);
  const Tensor values = frame.output_to_kernel(dy);
  const Tensor winners = detail::winners_from_argmax(frame, argmax, options.batch_in_index);
  return frame.input_from_kernel(detail::sum_at_winners(frame, values, winners));
}

Tensor avg_pool_grad(const Tensor& dy, const Shape& input_shape, const PoolOptions& options) {
  const auto frame = detail::pool_gradient_frame("avg_pool_grad", input_shape, dy,
                                                 detail::PoolKind::average, options);
  return frame.input_from_kernel(apply_op(
      detail::AvgPoolOp<true>{frame.kernel(), options.count_padding}, frame.output_to_kernel(dy)));
}

Tensor max_unpool(const Tensor& values, const Tensor& argmax, const Shape& input_shape,
                  const PoolOptions& options) {
  const auto frame = detail::pool_gradient_frame("max_unpool", input_shape, values,
                                                 detail::PoolKind::max, options, "values");
  const Tensor pooled = frame.output_to_kernel(values);
  const Tensor winners = detail::winners_from_argmax(frame, argmax, options.batch_in_index);
  Tensor totals = detail::sum_at_winners(frame, pooled, winners);
  Tensor wins = detail::sum_at_winners(frame, ones_like(pooled), winners);
  return frame.input_from_kernel(std::move(totals) / maximum(std::move(wins), 1));
}

}  // namespace spool
