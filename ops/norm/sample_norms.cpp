// Layer norm and group norm: batch norm's kernels, with each run of a sample as a channel. On the
// CPU, layer norm has kernels of its own for ordinary rows.
#include <spool/arrange.h>
#include <spool/transforms.h>

#include "autograd/op/observer.h"
#include "autograd/tape/sweep.h"
#include "devices/shortcuts.h"
#include "ops/norm/batch_statistics.h"
#include "ops/shared/checks.h"
#include "ops/shared/families.h"
#include "ops/shared/matrix_shapes.h"

namespace spool {
namespace {

using detail::Examples;

/// Gives each of `runs` equal, consecutive runs of x's elements mean 0 and variance 1.
Tensor standardize_runs(const Tensor& x, int64_t runs, double eps) {
  if (x.numel() == 0) return x;
  const TensorOptions like_x = {.dtype = x.dtype(), .device = x.device()};
  return reshape(batch_norm(reshape(x, {runs, -1}), ones(runs, like_x), zeros(runs, like_x),
                            {.channel_axis = 0, .eps = eps}),
                 x.shape());
}

Tensor standardize_groups(const Tensor& x, int64_t groups, int axis, double eps) {
  if (x.numel() == 0) return x;
  const int64_t samples = x.dim(0);
  if (axis == 1) return standardize_runs(x, samples * groups, eps);
  const int64_t before = kernels::extents_around(x.shape(), axis, axis).outer / samples;
  const Ints swap_last = {0, 2, 1};
  const Tensor channels_first = transpose(reshape(x, {samples, before, -1}), swap_last);
  return reshape(transpose(standardize_runs(channels_first, samples * groups, eps), swap_last),
                 x.shape());
}

/// x * scale + bias along an axis. As a batch norm it takes fewer passes over memory, both ways.
Tensor scale_and_shift(Tensor x, const Tensor& scale, const Tensor& bias, int axis) {
  return batch_norm_inference(std::move(x), scale, bias, zeros_like(scale), ones_like(scale),
                              {.channel_axis = axis, .eps = 0});
}

/// What layer norm and its gradient share. Both take these inputs, and the gradient also dy.
struct RowNormalization {
  enum Input { x, scale, bias, dy };
  double eps;
  SPOOL_ATTRIBUTES(eps);

  void save(Save& call) const { call.all_inputs(); }

  kernels::NormalizeRows kernel(const Forward& call, void* y) const {
    const auto data = [&](Input input) { return detail::data_of(call.input(input)); };
    const int64_t length = call.input(scale).numel();
    return {call.input(x).dtype(),
            call.input(x).numel() / length,
            length,
            eps,
            data(x),
            data(scale),
            data(bias),
            y};
  }

  Tensor as_batch_norms(const Tensor& values, const Tensor& scales, const Tensor& biases) const {
    const int leading = values.rank() - scales.rank();
    const int64_t samples = Shape(detail::leading_dims(values.shape(), leading)).numel();
    Tensor rows = reshape(standardize_runs(values, samples, eps), {samples, scales.numel()});
    return reshape(scale_and_shift(std::move(rows), flatten(scales), flatten(biases), 1),
                   values.shape());
  }
};

/// Gives dx, dscale and dbias.
struct LayerNormGradOp : RowNormalization {
  static constexpr const char* name = "layer_norm_grad";

  std::array<TensorSpec, 3> infer(Inputs inputs) const {
    return {inputs[x].spec(), inputs[scale].spec(), inputs[bias].spec()};
  }

  void forward(Forward& call) const {
    const kernels::NormalizeRowsGrad grad{kernel(call, nullptr), detail::data_of(call.input(dy)),
                                          call.output_data(x), call.output_data(scale),
                                          call.output_data(bias)};
    if (kernels::try_launch(call.device(), grad)) return;
    const auto gradients =
        plain({call.input(x), call.input(scale), call.input(bias), call.input(dy)});
    for (const Input input : {x, scale, bias}) call.set_output(input, gradients[input]);
  }

  void batch(Examples& call) const {
    call.map([&](const std::vector<Tensor>& inputs) { return plain(inputs); });
  }

  void backward(Backward& call) const {
    detail::backward_through(call,
                             [&](const std::vector<Tensor>& inputs) { return plain(inputs); });
  }

  std::vector<Tensor> plain(const std::vector<Tensor>& inputs) const {
    const auto norm = [&](const std::vector<Tensor>& at) {
      return as_batch_norms(at[x], at[scale], at[bias]);
    };
    return grad(norm, inputs[dy])(std::vector(inputs.begin(), inputs.begin() + dy));
  }
};

/// For an input that is not empty.
struct LayerNormOp : RowNormalization {
  static constexpr const char* name = "layer_norm";

  TensorSpec infer(Inputs inputs) const { return inputs[x].spec(); }

  void forward(Forward& call) const {
    if (kernels::try_launch(call.device(), kernel(call, call.output_data()))) return;
    call.set_output(0, as_batch_norms(call.input(x), call.input(scale), call.input(bias)));
  }

  void batch(Examples& call) const {
    if (!call.maps_any(0b110)) return call.apply(*this, 0b110);
    call.map([&](const std::vector<Tensor>& inputs) {
      return std::vector{as_batch_norms(inputs[x], inputs[scale], inputs[bias])};
    });
  }

  void backward(Backward& call) const {
    auto gradients = apply_op(LayerNormGradOp{*this}, call.input(x), call.input(scale),
                              call.input(bias), call.take_grad());
    for (const Input input : {x, scale, bias})
      call.add_gradient(input, std::move(gradients[input]));
  }
};

}  // namespace

detail::OpTypes detail::layer_norm_ops() { return op_types<LayerNormOp, LayerNormGradOp>(); }

Tensor layer_norm(const Tensor& x, const Tensor& scale, const Tensor& bias,
                  const LayerNormOptions& options) {
  constexpr const char* op = "layer_norm";
  detail::require_float(op, x);
  detail::require_same_dtype(op, x, scale);
  detail::require_same_dtype(op, x, bias);
  detail::require_not_negative(op, "eps", options.eps);
  const int leading = x.rank() - scale.rank();
  if (scale.rank() == 0 || leading < 0 || bias.shape() != scale.shape() ||
      !std::equal(scale.shape().begin(), scale.shape().end(), x.shape().begin() + leading)) {
    detail::fail(op, "scale {} and bias {} must both have the shape of the last dims of input {}",
                 scale.shape(), bias.shape(), x.shape());
  }
  const LayerNormOp norm{{options.eps}};
  const bool has_kernel =
      x.device().is_cpu() && x.numel() > 0 && scale.numel() <= kernels::NormalizeRows::longest_row;
  Tensor y = has_kernel ? apply_op(norm, x, scale, bias) : norm.as_batch_norms(x, scale, bias);
  return detail::as_composite(op, std::move(y), {x, scale, bias}, "eps", options.eps);
}

Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& scale, const Tensor& bias,
                  const GroupNormOptions& options) {
  constexpr const char* op = "group_norm";
  detail::require_float(op, x);
  detail::require_not_negative(op, "eps", options.eps);
  const int axis = detail::resolve_axis(op, options.channel_axis, x.rank());
  if (axis == 0) {
    detail::fail(op, "input {} of rank {} needs a batch axis before its channel axis", x.shape(),
                 x.rank());
  }
  detail::require_per_channel(op, "scale", scale, x, axis);
  detail::require_per_channel(op, "bias", bias, x, axis);
  if (groups < 1 || x.dim(axis) % groups != 0) {
    detail::fail(op, "the {} channels of input {} are not divisible into {} groups", x.dim(axis),
                 x.shape(), groups);
  }
  Tensor y = scale_and_shift(standardize_groups(x, groups, axis, options.eps), scale, bias, axis);
  return detail::as_composite(op, std::move(y), {x, scale, bias}, "groups, axis, eps", groups, axis,
                              options.eps);
}

}  // namespace spool
