// Losses, in f32 and f64.
#pragma once

#include <spool/normalize.h>  // Programs count on this header for softmax too.

namespace SPOOL_API spool {

/// How a loss combines its samples: into a tensor of rank 0, or not at all.
enum class Reduction : uint8_t { mean, sum, none };

struct CrossEntropyOptions {
  detail::NamedFields named = {};
  Reduction reduction = Reduction::mean;
  /// The target becomes (1 - label_smoothing) * target + label_smoothing / classes.
  double label_smoothing = 0;
};

/// `logits` are [..., classes]. `target` is integer labels [...], or probabilities shaped like the
/// logits. A label outside [0, classes) is refused; on a GPU, when a value is next read back.
Tensor cross_entropy(const Tensor& logits, const Tensor& target,
                     const CrossEntropyOptions& options = {});

struct LossOptions {
  detail::NamedFields named = {};
  Reduction reduction = Reduction::mean;
};

struct HuberOptions {
  detail::NamedFields named = {};
  Reduction reduction = Reduction::mean;
  /// Where the loss turns from quadratic to linear. It must be positive in the prediction's dtype.
  double delta = 1;
};

/// Squared, absolute and Huber error. These refuse unequal shapes: broadcasting [n] against [n,1]
/// is nearly always a mistake.
Tensor mse_loss(const Tensor& prediction, const Tensor& target, const LossOptions& options = {});
Tensor l1_loss(const Tensor& prediction, const Tensor& target, const LossOptions& options = {});
Tensor huber_loss(const Tensor& prediction, const Tensor& target, const HuberOptions& options = {});
/// Takes logits, not probabilities, and is stable for any size of them.
Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const LossOptions& options = {});

}  // namespace spool
