// Normalisation.
#include "nn/layers/running_statistics.h"
#include "onnx/operators/operator.h"

namespace spool::importing {
namespace {

constexpr ReduceOptions keeping_axes = {.keepdims = true};

/// `x` with its channels first or last, which are the layouts that norms have kernels for.
AxisOrder order_for_channels(const Value& x) {
  if (x.rank() < 2) refuse("input {} needs a batch and channels", x.dims());
  return x.is_plain() ? x.order : channels_last(x.rank());
}

/// Statistics that the model does not keep are updated as ONNX says, and given as outputs.
void give_blended_statistics(Call& call, const Tensor& x, int64_t channel_axis) {
  Ints others;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis != channel_axis) others.push_back(axis);
  }
  const double kept_share = call.real("momentum", 0.9);
  call.give(1, call.plain(3) * kept_share + mean(x, others) * (1 - kept_share));
  call.give(2,
            call.plain(4) * kept_share + variance(x, others, {.correction = 0}) * (1 - kept_share));
}

Value batch_normalization(Call& call) {
  const AxisOrder order = call[0].order;
  const BatchNormOptions options = {
      .channel_axis = order.size() > 1 ? detail::place_of(order, 1) : 0,
      .eps = call.real("epsilon", 1e-5),
      .activation = call.node().activation};
  const Tensor scale = call.plain(1);
  const Tensor bias = call.plain(2);
  const std::optional<Parameter>& means = call.parameter(3);
  const std::optional<Parameter>& variances = call.parameter(4);
  Tensor x = call.take(0, order);
  if (!means || !variances) {
    if (call.integer("training_mode", 0) == 0 && !call.wants(1) && !call.wants(2)) {
      return {
          batch_norm_inference(std::move(x), scale, bias, call.plain(3), call.plain(4), options),
          order};
    }
    give_blended_statistics(call, x, options.channel_axis);
    return {batch_norm(std::move(x), scale, bias, options), order};
  }
  // As for a BatchNorm layer, what is frozen keeps its statistics.
  const auto is_frozen = [&](int input) { return detail::is_frozen(*call.parameter(input)); };
  const auto is_trained = [&](int input) {
    return call.graph().is_trained(call.node().inputs[input]);
  };
  const bool is_fixed = is_trained(1) || is_trained(2)
                            ? (!is_trained(1) || is_frozen(1)) && (!is_trained(2) || is_frozen(2))
                            : is_frozen(3);
  const auto now = [&](const Parameter& statistic) {
    return cast(statistic.value(), scale.dtype());
  };
  Tensor y =
      call.mode() == Mode::train && !is_fixed
          ? detail::train_batch_norm(call.graph().scope, std::move(x), scale, bias, options,
                                     {*means, *variances, 1 - call.real("momentum", 0.9)})
          : batch_norm_inference(std::move(x), scale, bias, now(*means), now(*variances), options);
  if (call.wants(1)) call.give(1, now(*means));
  if (call.wants(2)) call.give(2, now(*variances));
  return {std::move(y), order};
}

Value normalize_groups(Call& call, int64_t groups) {
  const AxisOrder order = order_for_channels(call[0]);
  const int64_t channels = call[0].dim(1);
  // In opset 18 a group's channels share one scale and bias.
  const auto per_channel = [&](int input) {
    Tensor given = call.plain(input);
    if (given.numel() != groups || groups == channels || groups == 0) return given;
    return flatten(broadcast_to(unsqueeze(given, 1), {groups, channels / groups}));
  };
  return {
      group_norm(call[0].in_order(order), groups, per_channel(1), per_channel(2),
                 {.channel_axis = detail::place_of(order, 1), .eps = call.real("epsilon", 1e-5)}),
      order};
}

/// The axes from the attribute's on, once `x` stores them last.
Ints trailing_axes(const Call& call, Value& x) {
  const int first = resolve(call.integer("axis", -1), x.rank());
  x.in_order(first == x.rank() - 1 ? detail::with_axis_at(x.order, first, first)
                                   : plain_order(x.rank()));
  Ints axes;
  for (int axis = first; axis < x.rank(); ++axis) axes.push_back(axis);
  return axes;
}

Value layer_normalization(Call& call) {
  Value x = call[0];
  const Ints axes = trailing_axes(call, x);
  const Shape shape = as_stored(x.dims(), axes);
  const double eps = call.real("epsilon", 1e-5);
  if (call.wants(1) || call.wants(2)) {
    const Tensor variances = variance(x.stored, axes, {.keepdims = true, .correction = 0});
    call.give(1, {mean(x.stored, axes, keeping_axes), x.order});
    call.give(2, {1 / sqrt(variances + eps), x.order});
  }
  const bool fits =
      Shape(call[1].dims()) == shape && (!call.has(2) || Shape(call[2].dims()) == shape);
  const Tensor scale = fits ? call.plain(1) : filled_like(x.stored, shape, 1);
  const Tensor bias = fits && call.has(2) ? call.plain(2) : zeros_like(scale);
  Tensor y = layer_norm(x.stored, scale, bias, {.eps = eps});
  if (!fits) y *= aligned_to(call[1], x.order);
  if (!fits && call.has(2)) y += aligned_to(call[2], x.order);
  return {y, x.order};
}

/// Takes x, the scale, the bias and eps.
Value spelt_layer_norm(Call& call) {
  Value& x = call[0];
  const std::optional<double> eps = call.number(3);
  if (!eps || *eps < 0 || call.unmoved(3).rank() > 0 || x.rank() == 0) return {};
  if (call[1].dims() != Ints(x.dim(-1)) || call[2].dims() != Ints(x.dim(-1))) return {};
  for (const Node& part : call.node().parts) {
    const std::vector<int64_t>& axes = part.attribute("axes").integers;
    if (part.op == "ReduceMean" &&
        (axes.size() != 1 || (axes[0] != -1 && axes[0] != x.rank() - 1) ||
         part.attribute("keepdims").integers == std::vector<int64_t>{0})) {
      return {};
    }
  }
  trailing_axes(call, x);
  return {layer_norm(x.stored, call.plain(1), call.plain(2), {.eps = *eps}), x.order};
}

Value rms_normalization(Call& call) {
  Value x = call[0];
  const Ints axes = trailing_axes(call, x);
  const Tensor squares = mean(square(x.stored), axes, keeping_axes);
  return {x.stored / sqrt(squares + call.real("epsilon", 1e-5)) * aligned_to(call[1], x.order),
          x.order};
}

Value response_normalization(Call& call) {
  const AxisOrder order = order_for_channels(call[0]);
  const int64_t axis = detail::place_of(order, 1);
  const int64_t size = call.integer("size", 0);
  // An even window has its extra channel after its own here, and before it in Spool.
  const auto turned = [&](const Tensor& x) { return size % 2 == 0 ? flip(x, axis) : x; };
  return {turned(local_response_norm(turned(call[0].in_order(order)), size,
                                     {.channel_axis = axis,
                                      .alpha = call.real("alpha", 1e-4),
                                      .beta = call.real("beta", 0.75),
                                      .k = call.real("bias", 1)})),
          order};
}

}  // namespace

Operators norm_operators() {
  return {
      {"BatchNormalization", "DWWMM", "epsilon momentum training_mode spatial=1",
       batch_normalization, 3},
      {"GroupNormalization", "DWW", "epsilon num_groups! stash_type",
       [](Call& call) { return normalize_groups(call, call.integer("num_groups", 0)); }},
      {"InstanceNormalization", "DWW", "epsilon",
       [](Call& call) { return normalize_groups(call, call[0].dim(1)); }},
      {"LayerNormalization", "DWw", "axis epsilon stash_type", layer_normalization, 3},
      {"LRN", "D", "alpha beta bias size!", response_normalization},
      {"RMSNormalization", "DW", "axis epsilon stash_type", rms_normalization},
      {"layer_norm", "D*", "", spelt_layer_norm},
  };
}

}  // namespace spool::importing
