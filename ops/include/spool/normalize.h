// Normalisation, in f32 and f64, with biased variances. Each result has the shape of `x`.
// Finite inputs may be of any size. Where the variance and eps are both 0, an element that equals
// the mean gives the bias. What the loss does not use sends back a gradient of 0, even if it holds
// a NaN.
#pragma once

#include <spool/math.h>

namespace SPOOL_API spool {

/// Probabilities along `axis`, or their logarithms, in the shape of `x`. A logit of -inf has
/// probability 0.
Tensor softmax(const Tensor& x, int64_t axis = -1);
Tensor log_softmax(const Tensor& x, int64_t axis = -1);

struct BatchNormOptions {
  detail::NamedFields named = {};
  /// -1 for channels-last, 1 for NCHW.
  int64_t channel_axis = -1;
  double eps = 1e-5;
  Activation activation = Activation::none;
};

/// Normalises each channel by the batch's own statistics. `scale` and `bias` are [channels].
Tensor batch_norm(Tensor x, const Tensor& scale, const Tensor& bias,
                  const BatchNormOptions& options = {});

/// The same with given statistics, each [channels].
Tensor batch_norm_inference(Tensor x, const Tensor& scale, const Tensor& bias, const Tensor& mean,
                            const Tensor& variance, const BatchNormOptions& options = {});

struct LayerNormOptions {
  detail::NamedFields named = {};
  double eps = 1e-5;
};

/// Normalises the trailing dims that `scale` and `bias` have.
Tensor layer_norm(const Tensor& x, const Tensor& scale, const Tensor& bias,
                  const LayerNormOptions& options = {});

struct GroupNormOptions {
  detail::NamedFields named = {};
  /// -1 for channels-last, 1 for NCHW.
  int64_t channel_axis = -1;
  double eps = 1e-5;
};

/// Normalises each sample's `groups` runs of channels, which must be equal. The first axis is the
/// batch. `scale` and `bias` are [channels].
Tensor group_norm(const Tensor& x, int64_t groups, const Tensor& scale, const Tensor& bias,
                  const GroupNormOptions& options = {});

struct LocalResponseNormOptions {
  detail::NamedFields named = {};
  /// -1 for channels-last, 1 for NCHW.
  int64_t channel_axis = -1;
  double alpha = 1e-4;
  double beta = 0.75;
  double k = 1;
};

/// As PyTorch's LocalResponseNorm: x / (k + alpha / size * s)^beta, where s sums the squares of
/// `size` neighbouring channels. An even window has one more before its channel than after. Unlike
/// the others here, it needs inputs whose squares are finite.
Tensor local_response_norm(const Tensor& x, int64_t size,
                           const LocalResponseNormOptions& options = {});

}  // namespace spool
