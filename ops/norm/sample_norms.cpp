// Layer norm and group norm: batch norm's kernels, with each run of a sample as a channel.
#include <spool/arrange.h>

#include "autograd/op/observer.h"
#include "devices/kernels/walk.h"
#include "ops/norm/batch_statistics.h"
#include "ops/shared/checks.h"
#include "ops/shared/matrix_shapes.h"

namespace spool {
namespace {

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

}  // namespace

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
  const int64_t samples = Shape(detail::leading_dims(x.shape(), leading)).numel();
  Tensor rows = reshape(standardize_runs(x, samples, options.eps), {samples, scale.numel()});
  Tensor y = reshape(scale_and_shift(std::move(rows), flatten(scale), flatten(bias), 1), x.shape());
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
