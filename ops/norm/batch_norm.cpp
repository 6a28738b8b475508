#include <spool/arrange.h>
#include <spool/reduce.h>
#include <spool/tape.h>

#include <algorithm>
#include <limits>

#include "autograd/tape/sweep.h"
#include "ops/norm/batch_norm_ops.h"
#include "ops/norm/batch_statistics.h"
#include "ops/shared/building_blocks.h"
#include "ops/shared/checks.h"
#include "ops/shared/families.h"

namespace spool {
namespace detail {
namespace {

/// How many elements each channel has, but at least 1, so that it can divide.
double channel_divisor(const Shape& shape, int axis) {
  const kernels::AxisExtents extents = kernels::extents_around(shape, axis, axis);
  return static_cast<double>(std::max<int64_t>(extents.outer * extents.inner, 1));
}

Tensor sum_each_channel(const Tensor& x, int axis) {
  Ints others;
  for (int other = 0; other < x.rank(); ++other) {
    if (other != axis) others.push_back(other);
  }
  return sum(x, others);
}

/// Returns the channel axis, not negative.
int check_batch_norm(const char* op, const Tensor& x, const Tensor& scale, const Tensor& bias,
                     const BatchNormOptions& options) {
  require_float(op, x);
  require_not_negative(op, "eps", options.eps);
  const int axis = resolve_axis(op, options.channel_axis, x.rank());
  require_per_channel(op, "scale", scale, x, axis);
  require_per_channel(op, "bias", bias, x, axis);
  return axis;
}

Tensor normalize_and_activate(Tensor x, const std::array<Tensor, 2>& moments, const Tensor& scale,
                              const Tensor& bias, int axis, const BatchNormOptions& options,
                              Normalization::Spread kind) {
  const bool fuse_relu = options.activation == Activation::relu;
  Tensor y = apply_op(BatchNormOp{{axis, options.eps, fuse_relu, kind}}, std::move(x), moments[0],
                      moments[1], scale, bias);
  return activate(std::move(y), fuse_relu ? Activation::none : options.activation);
}

/// The vmap rule by which each example's channels become further channels of `op`. Its inputs are
/// like x or have a value for each channel, and so is output 0 if it has the shape of x.
template <class Op>
void apply_to_all_channels(Examples& call, const Op& op) {
  std::vector<Tensor> inputs(call.input_count());
  for (int i = 0; i < call.input_count(); ++i)
    inputs[i] = call.take_merged(i, call.shape(i).rank() == 1 ? 0 : op.axis);
  std::vector<Tensor> outputs = as_list(apply_op(op, std::move(inputs)));
  if (call.output_shape() == call.shape(0)) outputs[0] = call.unmerged(outputs[0], op.axis);
  call.give(std::move(outputs));
}

}  // namespace

void MomentsOp::batch(Examples& call) const { apply_to_all_channels(call, *this); }

void BatchNormGradOp::batch(Examples& call) const { apply_to_all_channels(call, *this); }

void BatchNormOp::batch(Examples& call) const {
  constexpr unsigned per_channel = ~(1U << x);
  if (has_batch_statistics() || call.maps_any(per_channel))
    return apply_to_all_channels(call, *this);
  call.apply(BatchNormOp{{axis + 1, eps, relu, kind}}, per_channel);
}

std::array<TensorSpec, 3> MomentsOp::infer(Inputs inputs) const {
  const TensorSpec per_channel = with_shape(inputs[0].spec(), inputs[0].dim(axis));
  return {per_channel, per_channel, per_channel};
}

void MomentsOp::forward(Forward& call) const {
  const Tensor& x = call.input(0);
  if (x.numel() == 0) {
    for (const Output output : {mean, variance, deviation}) fill_output(call, 0, output);
    return;
  }
  kernels::launch(x.device(),
                  kernels::Moments{x.dtype(), kernels::extents_around(x.shape(), axis, axis), eps,
                                   data_of(x), call.output_data(mean), call.output_data(variance),
                                   call.output_data(deviation)});
}

void MomentsOp::save(Save& call) const {
  call.input(0);
  call.output(mean);
  call.output(deviation);
}

kernels::Normalize Normalization::kernel(Inputs inputs, void* y) const {
  kernels::Normalize whole = numbers(inputs);
  whole.x = data_of(inputs[x]);
  whole.y = y;
  return whole;
}

kernels::Normalize Normalization::numbers(Inputs inputs) const {
  return {inputs[x].dtype(),
          kernels::extents_around(inputs[x].shape(), axis, axis),
          eps,
          relu,
          kind != Spread::variance,
          nullptr,
          data_of(inputs[mean]),
          data_of(inputs[spread]),
          data_of(inputs[scale]),
          data_of(inputs[bias]),
          nullptr};
}

Tensor Normalization::divisor(const Tensor& values) const {
  if (kind == Spread::variance) return cast(sqrt(cast(values, DType::f64) + eps), values.dtype());
  return where(equal(values, 0), std::numeric_limits<double>::infinity(), values);
}

std::array<TensorSpec, 3> BatchNormGradOp::infer(Inputs inputs) const {
  return {wants_dx ? inputs[x].spec() : with_shape(inputs[x].spec(), 0), inputs[scale].spec(),
          inputs[bias].spec()};
}

void BatchNormGradOp::forward(Forward& call) const {
  if (call.input(x).numel() == 0) {
    fill_output(call, 0, 1);
    fill_output(call, 0, 2);
    return;
  }
  kernels::launch(
      call.device(),
      kernels::NormalizeGrad{kernel(inputs_of(call), nullptr), has_batch_statistics(),
                             data_of(call.input(dy)), wants_dx ? call.output_data(0) : nullptr,
                             call.output_data(1), call.output_data(2)});
}

void BatchNormGradOp::backward(Backward& call) const {
  backward_through(call, [&](const std::vector<Tensor>& inputs) { return plain(inputs); });
}

void BatchNormOp::forward(Forward& call) const {
  kernels::launch(call.device(), kernel(inputs_of(call), call.output_data()));
}

void BatchNormOp::backward(Backward& call) const {
  auto [dx, dscale, dbias] =
      apply_op(BatchNormGradOp{*this, call.wants(x)}, call.input(x), call.input(mean),
               call.input(spread), call.input(scale), call.input(bias), call.take_grad());
  if (call.wants(mean) || call.wants(spread)) {
    const Tensor deviation = divisor(call.input(spread));
    const Tensor loss = -call.input(scale) / deviation;
    call.add_gradient(mean, mul_or_zero(dbias, loss));
    const Tensor by_deviation = mul_or_zero(dscale, loss);
    call.add_gradient(
        spread, kind == Spread::variance ? div_or_zero(by_deviation / 2, deviation) : by_deviation);
  }
  call.add_gradient(x, std::move(dx));
  call.add_gradient(scale, std::move(dscale));
  call.add_gradient(bias, std::move(dbias));
}

std::array<TensorSpec, 2> RunningMomentsOp::infer(Inputs inputs) const {
  return {inputs[0].spec(), inputs[1].spec()};
}

void RunningMomentsOp::forward(Forward& call) const {
  const auto pair = [&](int first) {
    return std::array{data_of(call.input(first)), data_of(call.input(first + 1))};
  };
  kernels::launch(call.device(),
                  kernels::RunningMoments{call.input(0).dtype(),
                                          call.input(0).numel(),
                                          1 - momentum,
                                          {momentum, momentum * unbiasing},
                                          pair(0),
                                          pair(2),
                                          {call.output_data(0), call.output_data(1)}});
}

Tensor Normalization::standardize(const Tensor& values, const Tensor& means,
                                  const Tensor& spreads) const {
  const auto input = [&](const Tensor& t) { return has_batch_statistics() ? detach(t) : t; };
  return apply_op(BatchNormOp{{axis, eps, false, kind}}, values, input(means), input(spreads),
                  ones_like(means), zeros_like(means));
}

void MomentsOp::backward(Backward& call) const {
  const Tensor& x = call.input(0);
  const double count = channel_divisor(x.shape(), axis);
  const auto each = [&](Tensor values) { return along_axis(std::move(values), axis, x.rank()); };
  if (call.has_grad(mean))
    call.add_gradient(0, broadcast_to(each(call.grad(mean) / count), x.shape()));
  if (call.has_grad(variance)) {
    call.add_gradient(
        0, mul_or_zero(each(call.grad(variance) * (2 / count)), x - each(call.output(mean))));
  }
  if (call.has_grad(deviation)) {
    const Normalization own{axis, eps, false, Normalization::Spread::own_deviation};
    call.add_gradient(0,
                      mul_or_zero(each(call.grad(deviation) / count),
                                  own.standardize(x, call.output(mean), call.output(deviation))));
  }
}

std::vector<Tensor> BatchNormGradOp::plain(const std::vector<Tensor>& inputs) const {
  const auto each = [&](Tensor values) {
    return along_axis(std::move(values), axis, inputs[x].rank());
  };
  Tensor passed = inputs[dy];
  if (relu) {
    passed = relu_grad(passed, without_recording([&] {
                         return apply_op(BatchNormOp{*this},
                                         std::vector(inputs.begin(), inputs.begin() + dy));
                       }));
  }
  const Tensor standard = standardize(inputs[x], inputs[mean], inputs[spread]);
  const Tensor dscale = sum_each_channel(mul_or_zero(passed, standard), axis);
  const Tensor dbias = sum_each_channel(passed, axis);
  Tensor spreads = inputs[spread];
  if (has_batch_statistics()) {
    const double count = channel_divisor(inputs[x].shape(), axis);
    passed -= each(dbias / count) + mul_or_zero(each(dscale / count), standard);
    spreads = apply_op(MomentsOp{axis, eps}, inputs[x])[MomentsOp::deviation];
  }
  return {div_or_zero(mul_or_zero(passed, each(inputs[scale])), each(divisor(spreads))), dscale,
          dbias};
}

OpTypes batch_norm_ops() {
  return op_types<MomentsOp, BatchNormOp, BatchNormGradOp, RunningMomentsOp>();
}

void require_per_channel(std::string_view op, const char* what, const Tensor& values,
                         const Tensor& x, int channel_axis) {
  require_same_dtype(op, x, values);
  if (values.shape() != Shape(x.dim(channel_axis))) {
    fail(
        op,
        "input {} has {} channels on axis {} but the {} has shape {}; is channel_axis right? It is "
        "-1 for channels-last and 1 for NCHW",
        x.shape(), x.dim(channel_axis), channel_axis, what, values.shape());
  }
}

std::array<Tensor, 2> channel_moments(const Tensor& x, int64_t channel_axis) {
  require_float("batch_norm", x);
  // The deviation goes unused, and this eps keeps a constant channel on the tuned kernels.
  const auto moments =
      apply_op(MomentsOp{resolve_axis("batch_norm", channel_axis, x.rank()), 1}, x);
  return {moments[MomentsOp::mean], moments[MomentsOp::variance]};
}

NormalizedBatch batch_norm_with_statistics(Tensor x, const Tensor& scale, const Tensor& bias,
                                           const BatchNormOptions& options) {
  const int axis = check_batch_norm("batch_norm", x, scale, bias, options);
  const auto [mean, variance, deviation] =
      without_recording([&] { return apply_op(MomentsOp{axis, options.eps}, x); });
  return {normalize_and_activate(std::move(x), {mean, deviation}, scale, bias, axis, options,
                                 Normalization::Spread::own_deviation),
          mean, variance};
}

NormalizedBatch batch_norm_of_parts(Tensor x, const Tensor& scale, const Tensor& bias,
                                    const BatchNormOptions& options,
                                    FunctionRef<Tensor(Tensor)> average) {
  const int axis = check_batch_norm("batch_norm", x, scale, bias, options);
  const auto own = apply_op(MomentsOp{axis, options.eps}, x);
  const Tensor own_mean = cast(own[MomentsOp::mean], DType::f64);
  const Tensor mean = average(own_mean);
  // A second round, since the mean square minus the squared mean would cancel far from zero.
  const Tensor squared =
      average(square(cast(own[MomentsOp::deviation], DType::f64)) + square(own_mean - mean));
  const auto narrow = [dtype = x.dtype()](Tensor wide) { return cast(std::move(wide), dtype); };
  return {normalize_and_activate(std::move(x), {narrow(mean), narrow(sqrt(squared))}, scale, bias,
                                 axis, options, Normalization::Spread::deviation),
          narrow(detach(mean)), narrow(relu(detach(squared) - options.eps))};
}

std::array<Tensor, 2> blend_running_statistics(const std::array<Tensor, 2>& running,
                                               const std::array<Tensor, 2>& batch, double momentum,
                                               double unbiasing) {
  const Tensor& first = running[0];
  require_float("BatchNorm", first);
  for (const Tensor* other : {&running[1], &batch[0], &batch[1]}) {
    if (other->spec() != first.spec()) {
      fail("BatchNorm", "its statistics {} and {} must be alike", first.spec(), other->spec());
    }
  }
  const RunningMomentsOp op{momentum, unbiasing};
  return without_recording([&] { return apply_op(op, first, running[1], batch[0], batch[1]); });
}

}  // namespace detail

Tensor batch_norm(Tensor x, const Tensor& scale, const Tensor& bias,
                  const BatchNormOptions& options) {
  return detail::batch_norm_with_statistics(std::move(x), scale, bias, options).y;
}

Tensor batch_norm_inference(Tensor x, const Tensor& scale, const Tensor& bias, const Tensor& mean,
                            const Tensor& variance, const BatchNormOptions& options) {
  constexpr const char* op = "batch_norm_inference";
  const int axis = detail::check_batch_norm(op, x, scale, bias, options);
  detail::require_per_channel(op, "mean", mean, x, axis);
  detail::require_per_channel(op, "variance", variance, x, axis);
  return detail::normalize_and_activate(std::move(x), {mean, variance}, scale, bias, axis, options,
                                        detail::Normalization::Spread::variance);
}

}  // namespace spool
