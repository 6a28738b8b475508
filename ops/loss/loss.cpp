#include <spool/arrange.h>
#include <spool/loss.h>
#include <spool/reduce.h>

#include "autograd/tape/sweep.h"
#include "devices/kernels/softmax.h"
#include "ops/arrange/strided.h"
#include "ops/shared/building_blocks.h"
#include "ops/shared/checks.h"
#include "ops/shared/families.h"

namespace spool {
namespace detail {
namespace {

Tensor smoothed(const Tensor& target, double smoothing, int axis = -1) {
  if (smoothing == 0) return target;
  return target * (1 - smoothing) + smoothing / static_cast<double>(target.dim(axis));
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
  void batch(Examples& call) const { call.apply(*this); }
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
  void batch(Examples& call) const { call.apply(*this); }
  void save(Save& call) const { call.all_inputs(); }

  void backward(Backward& call) const {
    call.add_gradient(
        0, apply_op(CrossEntropyGradOp{smoothing}, call.input(0), call.input(1), call.take_grad()));
  }
};

Tensor combine_losses(Tensor losses, Reduction reduction) {
  if (reduction == Reduction::none) return losses;
  return reduction == Reduction::sum ? sum(losses) : mean(losses);
}

/// Each sample's loss, for checked labels and the weights that they have, if any.
Tensor losses_for_labels(const Tensor& logits, int axis, const Tensor& labels,
                         const Tensor& label_weights, const CrossEntropyOptions& options) {
  const double smoothing = options.label_smoothing;
  const auto weighted = [](const Tensor& weights, Tensor terms) {
    return weights.defined() ? mul_or_zero(weights, std::move(terms)) : terms;
  };
  if (axis == logits.rank() - 1 && (smoothing == 0 || !label_weights.defined())) {
    return weighted(label_weights, apply_op(CrossEntropyOp{smoothing}, logits, labels));
  }
  const Tensor logs = log_softmax(logits, axis);
  // The lookup comes first so that its gradient comes last, and is added in place.
  Tensor own =
      -weighted(label_weights, squeeze(take_along_axis(logs, unsqueeze(labels, axis), axis), axis));
  if (smoothing == 0) return own;
  const Tensor weights =
      label_weights.defined() ? along_axis(options.class_weights, axis, logits.rank()) : Tensor();
  return mul_or_zero(1 - smoothing, own) - smoothing * mean(weighted(weights, logs), axis);
}

Tensor loss_for_labels(const Tensor& logits, int axis, const Tensor& target,
                       const CrossEntropyOptions& options) {
  constexpr const char* op = CrossEntropyOp::name;
  const Shape expected = spliced(logits.shape(), axis, 1, {});
  if (target.shape() != expected) {
    fail(op,
         "logits of shape {} need labels of shape {}, not {}; class_axis is {}, and labels have "
         "one rank less",
         logits.shape(), expected, target.shape(), options.class_axis);
  }
  if (logits.dim(axis) == 0 && target.numel() > 0) {
    fail(op, "logits of shape {} have no class for a label to name", logits.shape());
  }
  const auto [labels, counted] = checked_labels(op, target, logits.dim(axis), options.ignore_index);
  Tensor weights = options.class_weights.defined() ? take(options.class_weights, labels) : Tensor();
  Tensor losses = losses_for_labels(logits, axis, labels, weights, options);
  if (counted.defined()) {
    losses = where(counted, std::move(losses), 0);
    weights = weights.defined() ? where(counted, weights, 0) : cast(counted, logits.dtype());
  }
  if (options.reduction != Reduction::mean || !weights.defined()) {
    return combine_losses(std::move(losses), options.reduction);
  }
  if (losses.numel() == 0) return sum(losses);
  const Tensor mean_weight = mean(weights);
  return where(equal(mean_weight, 0), 0, mean(losses) / mean_weight);
}

Tensor loss_for_probabilities(const Tensor& logits, int axis, const Tensor& target,
                              const CrossEntropyOptions& options) {
  constexpr const char* op = CrossEntropyOp::name;
  if (target.shape() != logits.shape()) {
    fail(op,
         "a target of floating dtype holds probabilities and needs the logits' shape {}, but it is "
         "{}; convert labels with cast(labels, DType::i64)",
         logits.shape(), target.spec());
  }
  require_same_dtype(op, logits, target);
  if (options.ignore_index) fail(op, "ignore_index needs labels, but the target is probabilities");
  Tensor shares = smoothed(target, options.label_smoothing, axis);
  if (options.class_weights.defined()) {
    shares *= along_axis(options.class_weights, axis, logits.rank());
  }
  return combine_losses(-sum(mul_or_zero(std::move(shares), log_softmax(logits, axis)), axis),
                        options.reduction);
}

void require_matching_target(const char* op, const Tensor& prediction, const Tensor& target) {
  require_same_dtype(op, prediction, target);
  require_float(op, prediction);
  if (prediction.shape() != target.shape()) {
    fail(op, "the prediction has shape {} and the target {}; they must be equal, so reshape one",
         prediction.shape(), target.shape());
  }
}

Tensor error_of(const char* op, const Tensor& prediction, const Tensor& target,
                const LossOptions& options) {
  require_matching_target(op, prediction, target);
  if (options.pos_weight.defined()) fail(op, "pos_weight is for binary_cross_entropy_with_logits");
  return prediction - target;
}

}  // namespace

OpTypes loss_ops() { return op_types<CrossEntropyOp, CrossEntropyGradOp>(); }

}  // namespace detail

Tensor cross_entropy(const Tensor& logits, const Tensor& target,
                     const CrossEntropyOptions& options) {
  constexpr const char* op = "cross_entropy";
  detail::require_float(op, logits);
  if (logits.rank() == 0) detail::fail(op, "the logits have rank 0, but must be [..., classes]");
  const int axis = detail::resolve_axis(op, options.class_axis, logits.rank());
  detail::require_fraction(op, "label_smoothing", options.label_smoothing);
  const TensorSpec per_class = detail::with_shape(logits.spec(), logits.dim(axis));
  if (const Tensor& weights = options.class_weights; weights.defined()) {
    if (weights.spec() != per_class) {
      detail::fail(op, "class_weights is {}, but logits {} with class_axis {} need {}",
                   weights.spec(), logits.spec(), options.class_axis, per_class);
    }
    detail::require_none(op, logical_not(weights >= 0), "one of class_weights is negative or NaN");
  }
  return is_floating(target.dtype()) ? detail::loss_for_probabilities(logits, axis, target, options)
                                     : detail::loss_for_labels(logits, axis, target, options);
}

Tensor mse_loss(const Tensor& prediction, const Tensor& target, const LossOptions& options) {
  return detail::combine_losses(square(detail::error_of("mse_loss", prediction, target, options)),
                                options.reduction);
}

Tensor l1_loss(const Tensor& prediction, const Tensor& target, const LossOptions& options) {
  return detail::combine_losses(abs(detail::error_of("l1_loss", prediction, target, options)),
                                options.reduction);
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
  constexpr const char* op = "binary_cross_entropy_with_logits";
  detail::require_matching_target(op, logits, target);
  // Each side of 0 has a smooth formula that cannot overflow there. Joining them with abs and relu
  // would spoil the derivatives at exactly 0, where a new net's logits often are.
  const Tensor positive = logits > 0;
  Tensor curve = log1p(exp(where(positive, -logits, logits)));
  Tensor slope;
  if (const Tensor& weight = options.pos_weight; weight.defined()) {
    detail::require_same_dtype(op, logits, weight);
    if (detail::broadcast_shapes(op, logits.shape(), weight.shape()) != logits.shape()) {
      detail::fail(op, "pos_weight {} must broadcast to the logits' shape {}", weight.shape(),
                   logits.shape());
    }
    detail::require_none(op, logical_not(weight >= 0), "a pos_weight is negative or NaN");
    const Tensor yes = weight * target;
    const Tensor no = 1 - target;
    slope = where(positive, no, -yes);
    curve *= yes + no;
  } else {
    slope = cast(positive, logits.dtype()) - target;
  }
  return detail::combine_losses(detail::mul_or_zero(std::move(slope), logits) + std::move(curve),
                                options.reduction);
}

}  // namespace spool
