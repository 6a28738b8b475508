// Convolution and its two gradients. The gradient of each of the three is the other two.
#include <spool/arrange.h>
#include <spool/conv.h>
#include <spool/linalg.h>

#include <algorithm>

#include "autograd/op/dispatch.h"
#include "autograd/op/exact_products.h"
#include "autograd/tape/sweep.h"
#include "devices/kernels/divide_up.h"
#include "ops/arrange/strided.h"
#include "ops/shared/building_blocks.h"
#include "ops/shared/families.h"
#include "ops/window/conv_op.h"

namespace spool {
namespace detail {
namespace {

/// Whether every sum of a pass is over nothing.
bool has_no_products(const Forward& call) {
  return call.input(0).numel() == 0 || call.input(1).numel() == 0;
}

/// Takes dy, the filter and optionally a tensor to add the result to.
struct ConvInputGradOp {
  static constexpr const char* name = "conv_input_grad";
  static constexpr unsigned overwritable_inputs = 0b100;
  ConvPlan plan;
  SPOOL_ATTRIBUTES(plan);

  TensorSpec infer(Inputs inputs) const { return with_shape(inputs[0].spec(), plan.at.input); }

  RowRule row_rule(Inputs /*inputs*/) const { return plan.row_rule(kernels::ConvPass::input_grad); }

  void forward(Forward& call) const {
    kernels::Conv kernel = plan.kernel(kernels::ConvPass::input_grad, call);
    kernel.accumulate = call.input_count() == 3;
    if (kernel.accumulate) start_from(call.input(2), kernel.result);
    if (!has_no_products(call)) {
      kernels::launch(call.device(), kernel);
    } else if (!kernel.accumulate) {
      fill_output(call, 0);
    }
  }

  void batch(Examples& call) const {
    ConvInputGradOp all = *this;
    all.plan.at.apply_to_examples(call, all, 0b10);
  }

  void save(Save& call) const { save_other_factor(call); }

  void backward(Backward& call) const {
    if (call.wants(0)) call.add_gradient(0, plan.output(call.grad(), call.input(1)));
    if (call.wants(1)) call.add_gradient(1, plan.filter_grad(call.grad(), call.input(0)));
    if (call.input_count() == 3) call.add_gradient(2, call.take_grad());
  }
};

/// Takes x and dy.
struct ConvFilterGradOp {
  static constexpr const char* name = "conv_filter_grad";
  ConvPlan plan;
  SPOOL_ATTRIBUTES(plan);

  TensorSpec infer(Inputs inputs) const { return with_shape(inputs[0].spec(), plan.filter_shape); }

  RowRule row_rule(Inputs /*inputs*/) const {
    return plan.row_rule(kernels::ConvPass::filter_grad);
  }

  void forward(Forward& call) const {
    if (has_no_products(call)) {
      fill_output(call, 0);
    } else {
      kernels::launch(call.device(), plan.kernel(kernels::ConvPass::filter_grad, call));
    }
  }

  void save(Save& call) const { save_other_factor(call); }

  void backward(Backward& call) const {
    if (call.wants(0)) plan.add_input_grad(call, 0, call.input(1), call.grad());
    if (call.wants(1)) call.add_gradient(1, plan.output(call.input(0), call.grad()));
  }
};

void require_conv_dtypes(const char* op, const Tensor& a, const Tensor& b,
                         const Tensor& bias = {}) {
  require_float(op, a);
  require_same_dtype(op, a, b);
  if (bias.defined()) require_same_dtype(op, a, bias);
}

/// Whether a convolution only mixes the channels of large channels-first images. Those are matrices
/// as they lie, so a product spares them two transposes. Its filter gradient is one for each image.
bool mixes_large_planes(const ConvPlan& plan, const Layout& layout) {
  const std::string_view letters = layout.letters();
  const kernels::Window& window = plan.at.window;
  const auto is_pointwise = [](const kernels::WindowAxis& axis) {
    return axis.size == 1 && axis.stride == 1 && axis.output == axis.input;
  };
  return (letters == "NCW" || letters == "NCHW" || letters == "NCDHW") && plan.groups == 1 &&
         std::ranges::all_of(window.axes, is_pointwise) &&
         window.input_pixels() >= 64 + 2 * std::min(plan.at.input[-1], plan.at.output[-1]);
}

Tensor mix_planes(const Tensor& x, const Tensor& filter, const ConvOptions& options,
                  int64_t pixels) {
  const Tensor weights = transpose(reshape(filter, {filter.dim(-2), filter.dim(-1)}));
  Tensor y =
      matmul(weights, reshape(x, {x.dim(0), x.dim(1), pixels}), {.precision = options.precision});
  Ints shape = x.shape();
  shape[1] = filter.dim(-1);
  y = as_composite("mix_planes", reshape(std::move(y), shape), {x, filter}, "");
  if (options.bias.defined()) y = std::move(y) + along_axis(options.bias, 1, x.rank());
  return activate(std::move(y), options.activation);
}

/// `x` with zeros after each axis, up to `shape`.
Tensor pad_up_to(const Tensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  Margins margins;
  for (int axis = 0; axis < x.rank(); ++axis) margins.push_back({0, shape[axis] - x.dim(axis)});
  return pad(x, margins);
}

}  // namespace

kernels::Conv ConvPlan::kernel(kernels::ConvPass pass, Forward& call) const {
  return {.pass = pass,
          .dtype = call.input(0).dtype(),
          .window = at.window_of(call),
          .in_channels = at.input[-1],
          .out_channels = at.output[-1],
          .groups = groups,
          .a = data_of(call.input(0)),
          .b = data_of(call.input(1)),
          .result = call.output_data(),
          .masked = masked,
          .precision = ExactProducts::granted(precision, call.input(0).dtype()),
          .kept = ForwardAccess::kept(call)};
}

// Only a convolution that does little with each element waits for memory, and so gains from blocks.
RowRule ConvPlan::row_rule(kernels::ConvPass pass) const {
  const int64_t pixels = std::max<int64_t>(at.window.output_pixels(), 1);
  const int64_t weights = filter_shape.numel();
  const bool is_light =
      at.window.taps() == 1 || weights <= 32 * std::max(at.input[-1], at.output[-1]);
  if (!is_light || weights == 0 || weights > (1 << 16)) return {};
  // Each run reads or writes the whole filter, which should be small beside its images.
  const int64_t least = kernels::divide_up(4 * weights, pixels * (at.input[-1] + at.output[-1]));
  if (pass == kernels::ConvPass::filter_grad) return {at.images(RowRule::summed), false, least};
  return {at.images(RowRule::apart), false, least, 0b10};
}

Tensor ConvPlan::output(const Tensor& x, const Tensor& filter) const {
  return apply_op(ConvOp{for_gradient()}, x, filter);
}

Tensor ConvPlan::filter_grad(const Tensor& x, const Tensor& dy) const {
  return apply_op(ConvFilterGradOp{for_gradient()}, x, dy);
}

void ConvPlan::add_input_grad(Backward& call, int input, const Tensor& dy,
                              const Tensor& filter) const {
  const ConvInputGradOp op{for_gradient()};
  Tensor so_far = Sweep::take_accumulated(call, input);
  call.add_gradient(input, so_far.defined() ? apply_op(op, dy, filter, std::move(so_far))
                                            : apply_op(op, dy, filter));
}

TensorSpec ConvOp::infer(Inputs inputs) const {
  return with_shape(inputs[0].spec(), plan.at.output);
}

void ConvOp::forward(Forward& call) const {
  if (has_no_products(call)) return fill_with_bias(call, fuses_relu);
  kernels::Conv kernel = plan.kernel(kernels::ConvPass::forward, call);
  kernel.bias = call.input_count() == 3 ? data_of(call.input(2)) : nullptr;
  kernel.relu = fuses_relu;
  kernels::launch(call.device(), kernel);
}

void ConvOp::save(Save& call) const {
  save_other_factor(call);
  if (fuses_relu) call.output();
}

void ConvOp::backward(Backward& call) const {
  const Tensor dy = fuses_relu ? relu_grad(call.take_grad(), call.output()) : call.take_grad();
  if (call.input_count() == 3 && call.wants(2)) {
    call.add_gradient(2, sum_to(dy, call.input_spec(2).shape));
  }
  // In a compiled block, the first of these fetches x for the second.
  if (call.wants(0)) plan.add_input_grad(call, 0, dy, call.input(1));
  if (call.wants(1)) call.add_gradient(1, plan.filter_grad(call.input(0), dy));
}

OpTypes conv_ops() { return op_types<ConvOp, ConvInputGradOp, ConvFilterGradOp>(); }

}  // namespace detail

Tensor conv(const Tensor& x, const Tensor& filter, const ConvOptions& options) {
  const char* const name = detail::ConvOp::name;
  const detail::WindowFrame frame(detail::WindowGeometry(name, x.shape(), filter.shape(), options));
  detail::require_conv_dtypes(name, x, filter, options.bias);
  const detail::ConvOp op{{frame.kernel(), filter.shape(), options.groups, options.precision},
                          options.activation == Activation::relu};
  if (detail::mixes_large_planes(op.plan, options.layout)) {
    return detail::mix_planes(x, filter, options, op.plan.at.window.input_pixels());
  }
  Tensor y = options.bias.defined() ? apply_op(op, frame.input_to_kernel(x), filter, options.bias)
                                    : apply_op(op, frame.input_to_kernel(x), filter);
  if (!op.fuses_relu) y = detail::activate(std::move(y), options.activation);
  return frame.output_from_kernel(std::move(y));
}

Tensor conv_input_grad(const Tensor& filter, const Tensor& dy, const Shape& input_shape,
                       const ConvOptions& options) {
  const char* const name = detail::ConvInputGradOp::name;
  const detail::WindowFrame frame(
      detail::WindowGeometry::of_gradient(name, input_shape, filter.shape(), dy.shape(), options));
  detail::require_conv_dtypes(name, filter, dy);
  const detail::ConvPlan plan{frame.kernel(), filter.shape(), options.groups, options.precision};
  const detail::ConvInputGradOp op{plan.for_gradient()};
  return frame.input_from_kernel(apply_op(op, frame.output_to_kernel(dy), filter));
}

Tensor conv_filter_grad(const Tensor& x, const Tensor& dy, const Shape& filter_shape,
                        const ConvOptions& options) {
  const char* const name = detail::ConvFilterGradOp::name;
  const detail::WindowFrame frame(
      detail::WindowGeometry::of_gradient(name, x.shape(), filter_shape, dy.shape(), options));
  detail::require_conv_dtypes(name, x, dy);
  const detail::ConvPlan plan{frame.kernel(), filter_shape, options.groups, options.precision};
  return plan.filter_grad(frame.input_to_kernel(x), frame.output_to_kernel(dy));
}

Tensor conv_transpose(const Tensor& x, const Tensor& filter, const ConvTransposeOptions& options) {
  const char* const name = "conv_transpose";
  const detail::WindowFrame frame(
      detail::WindowGeometry::transposed(name, x.shape(), filter.shape(), options));
  detail::require_conv_dtypes(name, x, filter, options.bias);
  const detail::ConvInputGradOp op{
      {frame.kernel(), filter.shape(), options.groups, options.precision}};
  Tensor y =
      apply_op(op, detail::pad_up_to(frame.output_to_kernel(x), frame.kernel().output), filter);
  if (options.bias.defined()) y += options.bias;
  return frame.input_from_kernel(detail::activate(std::move(y), options.activation));
}

}  // namespace spool
