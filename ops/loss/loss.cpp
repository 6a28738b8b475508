#include <spool/arrange.h>
#include <spool/loss.h>
#include <spool/reduce.h>

#include "autograd/tape/sweep.h"
#include "devices/kernels/softmax.h"
#include "ops/shared/building_blocks.h"
#include "ops/shared/checks.h"
#include "ops/shared/families.h"
#include "ops/shared/matrix_shapes.h"

namespace spool {
namespace detail {
namespace {

Tensor smoothed(const Tensor& target, double smoothing) {
  if (smoothing == 0) return target;
  return target * (1 - smoothing) + smoothing / static_cast<double>(target.dim(-1));
}

/// Inputs are the logits, their checked labels and, for the gradient, the losses' cotangent.
void launch_cross_entropy(Forward& call, double smoothing) {
  const Tensor& logits = call.input(0);
  const Tensor& labels = call.input(1);
  const void* dy = call.input_count() > 2 ? data_of(call.input(2)) : nullptr;
  kernels::launch(call.device(), kernels::CrossEntropy{logits.dtype(), labels.numel(),
                                                       logits.dim(-1), smoothing, data_of(logits),
                                                       static_cast<const int64_t*>(data_of(labels)),
                                                       dy, call.output_data()});
}

struct CrossEntropyGradOp {
  static constexpr const char* name = "cross_entropy_grad";
  double smoothing;
  SPOOL_ATTRIBUTES(smoothing);

  TensorSpec infer(Inputs inputs) const { return inputs[0].spec(); }
  void forward(Forward& call) const { launch_cross_entropy(call, smoothing); }
  void save(Save& call) const { call.all_inputs(); }

  void backward(Backward& call) const {
    backward_through(call, [&](const std::vector<Tensor>& inputs) {
      const Tensor& logits = inputs[0];
      const Tensor target = smoothed(one_hot(inputs[1], logits.dim(-1), logits.dtype()), smoothing);
      return std::vector<Tensor>{masked_mul(unsqueeze(inputs[2], -1), softmax(logits) - target)};
    });
  }
};

struct CrossEntropyOp {
  static constexpr const char* name = "cross_entropy";
  double smoothing;
  SPOOL_ATTRIBUTES(smoothing);

  TensorSpec infer(Inputs inputs) const { return with_shape(inputs[0].spec(), inputs[1].shape()); }
  void forward(Forward& call) const { launch_cross_entropy(call, smoothing); }
  void save(Save& call) const { call.all_inputs(); }

  void backward(Backward& call) const {
    call.add_gradient(
        0, apply_op(CrossEntropyGradOp{smoothing}, call.input(0), call.input(1), call.take_grad()));
  }
};

Tensor losses_for_labels(const Tensor& logits, const Tensor& labels, double smoothing) {
  constexpr const char* op = CrossEntropyOp::name;
  const Shape expected = leading_dims(logits.shape(), logits.rank() - 1);
  if (labels.shape() != expected) {
    fail(op,
         "logits of shape {} need labels of shape {}, not {}; classes are on the last axis, so "
         "labels have one rank less",
         logits.shape(), expected, labels.shape());
  }
  if (logits.dim(-1) == 0 && labels.numel() > 0) {
    fail(op, "logits of shape {} have no class for a label to name", logits.shape());
  }
  return apply_op(CrossEntropyOp{smoothing}, logits,
                  checked_indices(op, "label", labels, logits.dim(-1)));
}

Tensor losses_for_probabilities(const Tensor& logits, const Tensor& target, double smoothing) {
  constexpr const char* op = CrossEntropyOp::name;
  if (target.shape() != logits.shape()) {
    fail(op,
         "a target of floating dtype holds probabilities and needs the logits' shape {}, but it is "
         "{}; convert labels with cast(labels, DType::i64)",
         logits.shape(), target.spec());
  }
  require_same_dtype(op, logits, target);
  return -sum(mul_or_zero(smoothed(target, smoothing), log_softmax(logits)), -1);
}

void require_matching_target(const char* op, const Tensor& prediction, const Tensor& target) {
  require_same_dtype(op, prediction, target);
  require_float(op, prediction);
  if (prediction.shape() != target.shape()) {
    fail(op, "the prediction has shape {} and the target {}; they must be equal, so reshape one",
         prediction.shape(), target.shape());
  }
}

Tensor combine_losses(Tensor losses, Reduction reduction) {
  if (reduction == Reduction::none) return losses;
  return reduction == Reduction::sum ? sum(losses) : mean(losses);
}

}  // namespace

OpTypes loss_ops() { return op_types<CrossEntropyOp, CrossEntropyGradOp>(); }

}  // namespace detail

Tensor cross_entropy(const Tensor& logits, const Tensor& target,
                     const CrossEntropyOptions& options) {
  constexpr const char* op = "cross_entropy";
  detail::require_float(op, logits);
  if (logits.rank() == 0) detail::fail(op, "the logits have rank 0, but must be [..., classes]");
  const double smoothing = options.label_smoothing;
  detail::require_fraction(op, "label_smoothing", smoothing);
  return detail::combine_losses(is_floating(target.dtype())
                                    ? detail::losses_for_probabilities(logits, target, smoothing)
                                    : detail::losses_for_labels(logits, target, smoothing),
                                options.reduction);
}

Tensor mse_loss(const Tensor& prediction, const Tensor& target, const LossOptions& options) {
  detail::require_matching_target("mse_loss", prediction, target);
  return detail::combine_losses(square(prediction - target), options.reduction);
}

Tensor l1_loss(const Tensor& prediction, const Tensor& target, const LossOptions& options) {
  detail::require_matching_target("l1_loss", prediction, target);
  return detail::combine_losses(abs(prediction - target), options.reduction);
}

Tensor huber_loss(const Tensor& prediction, const Tensor& target, const HuberOptions& options) {
  detail::require_matching_target("huber_loss", prediction, target);
  if (!(options.delta >= detail::limits_of(prediction.dtype()).smallest)) {
    detail::fail("huber_loss", "delta is {}, but must be positive in {}", options.delta,
                 prediction.dtype());
  }
  const Tensor error = prediction - target;
  const Tensor slope = clamp(error, -options.delta, options.delta);
  return detail::combine_losses(slope * (error - 0.5 * slope), options.reduction);
}

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const LossOptions& options) {
  detail::require_matching_target("binary_cross_entropy_with_logits", logits, target);
  // Each side of 0 has a smooth formula that cannot overflow there. Joining them with abs and relu
  // would spoil the derivatives at exactly 0, where a new net's logits often are.
  const Tensor positive = logits > 0;
  const Tensor linear_part = detail::mul_or_zero(cast(positive, logits.dtype()) - target, logits);
  return detail::combine_losses(linear_part + log1p(exp(where(positive, -logits, logits))),
                                options.reduction);
}

}  // namespace spool
