// Losses, in f32 and f64.
#pragma once

#include <spool/normalize.h>  // Programs count on this header for softmax too.

#include <optional>

namespace SPOOL_API spool {

/// How a loss combines its samples: into a tensor of rank 0, or not at all.
enum class Reduction : uint8_t { mean, sum, none };

struct CrossEntropyOptions {
  detail::NamedFields named = {};
  Reduction reduction = Reduction::mean;
  /// The target becomes (1 - label_smoothing) * target + label_smoothing / classes.
  double label_smoothing = 0;
  /// [classes], which scale each class's term. As in PyTorch, the mean then divides by the sum of
  /// the labels' weights, but for probabilities by the number of samples. None may be negative or
  /// NaN.
  Tensor class_weights = {};
  /// A sample with this label has a loss and a gradient of 0, whatever its logits, and the mean
  /// leaves it out. If no sample counts or has weight, the mean is 0, where PyTorch gives NaN.
  std::optional<int64_t> ignore_index = {};
  /// -1 for channels-last, 1 for NCHW.
  int64_t class_axis = -1;
};

/// `target` is integer labels, shaped like the logits without their class axis, or probabilities
/// shaped like the logits. A label outside [0, classes) is refused; on a GPU, when a value is next
/// read back.
Tensor cross_entropy(const Tensor& logits, const Tensor& target,
                     const CrossEntropyOptions& options = {});

struct LossOptions {
  detail::NamedFields named = {};
  Reduction reduction = Reduction::mean;
  /// For the binary cross-entropy only: it scales the positive class's term, and not the divisor of
  /// the mean. It must broadcast to the logits' shape, and not be negative or NaN.
  Tensor pos_weight = {};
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
