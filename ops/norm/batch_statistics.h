// The parts of batch norm that layers and the other norms use.
#pragma once

#include <spool/normalize.h>

#include "core/function_ref.h"

namespace spool::detail {

struct NormalizedBatch {
  Tensor y;
  /// Each is [channels], and a constant to every tape. The variance is biased. An empty
  /// batch gives zeros.
  Tensor mean;
  Tensor variance;
};

/// For a layer, which keeps running averages of the statistics.
NormalizedBatch batch_norm_with_statistics(Tensor x, const Tensor& scale, const Tensor& bias,
                                           const BatchNormOptions& options);

/// The same for one part of a batch. `average` gives the mean over the parts, each weighted by its
/// size, of an f64 vector. It is called twice, and gradients pass through it.
SPOOL_API NormalizedBatch batch_norm_of_parts(Tensor x, const Tensor& scale, const Tensor& bias,
                                              const BatchNormOptions& options,
                                              FunctionRef<Tensor(Tensor)> average);

/// Moves the running mean and variance `momentum` of the way to the batch's, whose variance is
/// first multiplied by `unbiasing`. They keep their values if any result would not be finite, or
/// while a GPU has a bad index to report. That is decided on the device, with no wait.
std::array<Tensor, 2> blend_running_statistics(const std::array<Tensor, 2>& running,
                                               const std::array<Tensor, 2>& batch, double momentum,
                                               double unbiasing);

/// Each channel's mean and biased variance, with gradients. An empty batch gives zeros.
SPOOL_API std::array<Tensor, 2> channel_moments(const Tensor& x, int64_t channel_axis);

/// Refuses `values` unless they are one for each channel of `x`. `what` names them in the message.
void require_per_channel(std::string_view op, const char* what, const Tensor& values,
                         const Tensor& x, int channel_axis);

}  // namespace spool::detail
