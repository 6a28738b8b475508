#include <spool/arrange.h>
#include <spool/layers.h>
#include <spool/linalg.h>
#include <spool/tape.h>

#include <algorithm>

#include "autograd/tape/parameter_access.h"
#include "core/settings.h"
#include "nn/access.h"
#include "nn/layers/running_statistics.h"
#include "nn/store/first_value.h"
#include "nn/store/store_state.h"

namespace spool {

using detail::as_layer;
using detail::fail;
using detail::require_at_least;
using detail::WeightPlan;

struct detail::WeightPlan {
  Shape shape;
  Init init;
  Role role = Role::plain;
  std::optional<Shape> bias_shape = {};
  Init bias_init = Init::constant(0);
  bool has_weight = true;
};

namespace {

// By default, weight and bias are uniform within 1 / sqrt(the product of all but the weight's last
// dim).
WeightPlan fan_in_plan(const Shape& shape, Role role, int64_t outputs, const auto& options) {
  const int64_t fan_in = shape.numel() / shape[-1];
  const double bound = 1 / std::sqrt(static_cast<double>(fan_in));
  const Init usual = Init::uniform(-bound, bound);
  if (options.bias_init && !options.bias) fail("Init", "there is a bias_init, but no bias");
  return {shape, options.init.value_or(usual), role,
          options.bias ? std::optional<Shape>(outputs) : std::nullopt,
          options.bias_init.value_or(usual)};
}

void require_channels(const char* layer, int64_t in, int64_t out) {
  require_at_least(layer, "the number of inputs", in, 1);
  require_at_least(layer, "the number of outputs", out, 1);
}

void require_groups(const char* layer, int64_t groups, int64_t channels) {
  require_at_least(layer, "groups", groups, 1);
  if (channels % groups != 0) {
    fail(layer, "{} channels do not split into {} equal groups", channels, groups);
  }
}

WeightPlan linear_plan(int64_t in, int64_t out, const LinearLayerOptions& options) {
  require_channels("Linear", in, out);
  return fan_in_plan({in, out}, Role::linear_weight, out, options);
}

Ints window_extents(const char* layer, const Ints& window, const Layout& layout) {
  const auto is_spatial = [](char letter) { return letter != 'N' && letter != 'C'; };
  const auto rank = std::ranges::count_if(layout.letters(), is_spatial);
  if (window.size() != 1 && window.size() != rank) {
    fail(layer, "window {} needs one entry, or one for each of the {} spatial dims of {}", window,
         rank, layout.letters());
  }
  Ints extents;
  for (int axis = 0; axis < rank; ++axis) {
    extents.push_back(window[window.size() == 1 ? 0 : axis]);
    require_at_least(layer, "window", extents[-1], 1);
  }
  return extents;
}

template <class Options>
WeightPlan filter_plan(int64_t in, int64_t out, const Options& options) {
  constexpr bool transposed = std::is_same_v<Options, ConvTransposeLayerOptions>;
  const char* layer = transposed ? "ConvTranspose" : "Conv";
  require_channels(layer, in, out);
  require_groups(layer, options.groups, in);
  require_groups(layer, options.groups, out);
  Ints dims = window_extents(layer, options.window, options.layout);
  dims.push_back((transposed ? out : in) / options.groups);
  dims.push_back(transposed ? in : out);
  return fan_in_plan(dims, transposed ? Role::conv_transpose_filter : Role::conv_filter, out,
                     options);
}

using detail::precision_of;

// The op's options that a conv layer's options hold.
template <class OpOptions, class Options>
OpOptions op_options(const Scope& scope, const Options& options) {
  return {.strides = options.strides,
          .dilations = options.dilations,
          .padding = options.padding,
          .layout = options.layout,
          .groups = options.groups,
          .activation = options.activation,
          .precision = precision_of(scope)};
}

WeightPlan scale_plan(const char* layer, const Shape& shape, double eps) {
  detail::require_not_negative(layer, "eps", eps);
  return {shape, Init::constant(1), Role::plain, shape};
}

WeightPlan batch_norm_plan(int64_t channels, const BatchNormLayerOptions& options) {
  require_at_least("BatchNorm", "channels", channels, 1);
  detail::require_fraction("BatchNorm", "momentum", options.momentum);
  WeightPlan plan = scale_plan("BatchNorm", channels, options.eps);
  plan.has_weight = options.scale;
  if (!options.bias) plan.bias_shape.reset();
  return plan;
}

WeightPlan group_norm_plan(int64_t groups, int64_t channels, double eps) {
  require_at_least("GroupNorm", "channels", channels, 1);
  require_groups("GroupNorm", groups, channels);
  return scale_plan("GroupNorm", channels, eps);
}

WeightPlan table_plan(int64_t count, int64_t size, const EmbeddingOptions& options) {
  require_at_least("Embedding", "count", count, 1);
  require_at_least("Embedding", "size", size, 1);
  return WeightPlan{{count, size}, options.init.value_or(Init::normal(0, 1))};
}

Parameter fixed_ones(const Scope& entry, const Shape& shape) {
  const StoreOptions& store = detail::NnAccess::state(entry).options;
  const Parameter fixed(entry.path(), ones(shape, {.dtype = store.dtype, .device = store.device}));
  detail::hold(fixed)->frozen = true;
  return fixed;
}

double checked_rate(double rate) {
  detail::require_fraction("Dropout", "rate", rate);
  return rate;
}

}  // namespace

// The bias is drawn first, so that refusing it leaves no weight in the store.
detail::WeightedLayer::WeightedLayer(const Scope& scope, const WeightPlan& plan)
    : WeightedLayer(scope, plan,
                    plan.bias_shape ? FirstValue::draw(scope / "bias", *plan.bias_shape,
                                                       plan.bias_init, Role::plain)
                                    : Tensor()) {}

detail::WeightedLayer::WeightedLayer(const Scope& scope, const WeightPlan& plan, const Tensor& bias)
    : scope_(scope),
      weight_(plan.has_weight
                  ? scope.parameter("weight", plan.shape, plan.init, {.role = plan.role})
                  : fixed_ones(scope / "weight", plan.shape)) {
  if (bias.defined()) bias_ = scope.parameter("bias", bias);
}

Linear::Linear(const Scope& scope, int64_t in, int64_t out, const LinearLayerOptions& options)
    : WeightedLayer(scope, as_layer(scope, linear_plan, in, out, options)),
      activation_(options.activation) {}

Tensor Linear::operator()(Tensor x) const {
  return as_layer(scope(), [&] {
    return linear(
        x, weight().value(),
        {.bias = bias_value(), .activation = activation_, .precision = precision_of(scope())});
  });
}

Conv::Conv(const Scope& scope, int64_t in, int64_t out, const ConvLayerOptions& options)
    : WeightedLayer(scope, as_layer(scope, filter_plan<ConvLayerOptions>, in, out, options)),
      options_(op_options<ConvOptions>(scope, options)) {}

Tensor Conv::operator()(Tensor x) const {
  ConvOptions options = options_;
  options.bias = bias_value();
  return as_layer(scope(), [&] { return conv(x, weight().value(), options); });
}

ConvTranspose::ConvTranspose(const Scope& scope, int64_t in, int64_t out,
                             const ConvTransposeLayerOptions& options)
    : WeightedLayer(scope,
                    as_layer(scope, filter_plan<ConvTransposeLayerOptions>, in, out, options)),
      options_(op_options<ConvTransposeOptions>(scope, options)) {
  options_.output_padding = options.output_padding;
}

Tensor ConvTranspose::operator()(Tensor x) const {
  ConvTransposeOptions options = options_;
  options.bias = bias_value();
  return as_layer(scope(), [&] { return conv_transpose(x, weight().value(), options); });
}

BatchNorm::BatchNorm(const Scope& scope, int64_t channels, const BatchNormLayerOptions& options)
    : WeightedLayer(scope, as_layer(scope, batch_norm_plan, channels, options)),
      running_mean_(
          scope.parameter("running_mean", channels, Init::constant(0), {.trainable = false})),
      running_var_(
          scope.parameter("running_var", channels, Init::constant(1), {.trainable = false})),
      zeros_(options.bias ? Tensor() : detach(running_mean_.value())),
      options_{.channel_axis = options.channel_axis,
               .eps = options.eps,
               .activation = options.activation},
      momentum_(options.momentum),
      has_scale_(options.scale) {
  if (!options.scale && !options.bias)
    detail::NnAccess::state(scope).allow_freezing(running_mean_.name());
}

Tensor BatchNorm::operator()(Tensor x, Mode mode) const {
  const auto is_frozen = [&] {
    return detail::is_frozen(weight()) &&
           detail::is_frozen(bias().value_or(has_scale_ ? weight() : running_mean_));
  };
  return as_layer(scope(), [&] {
    if (mode == Mode::train && !is_frozen()) {
      return detail::train_batch_norm(scope(), std::move(x), weight().value(), shift(), options_,
                                      {running_mean_, running_var_, momentum_});
    }
    return batch_norm_inference(std::move(x), weight().value(), shift(), running_mean_.value(),
                                running_var_.value(), options_);
  });
}

LayerNorm::LayerNorm(const Scope& scope, const Shape& shape, const LayerNormOptions& options)
    : WeightedLayer(scope, as_layer(scope, scale_plan, "LayerNorm", shape, options.eps)),
      options_(options) {}

Tensor LayerNorm::operator()(Tensor x) const {
  return as_layer(scope(), [&] { return layer_norm(x, weight().value(), bias_value(), options_); });
}

GroupNorm::GroupNorm(const Scope& scope, int64_t groups, int64_t channels,
                     const GroupNormOptions& options)
    : WeightedLayer(scope, as_layer(scope, group_norm_plan, groups, channels, options.eps)),
      groups_(groups),
      options_(options) {}

Tensor GroupNorm::operator()(Tensor x) const {
  return as_layer(scope(),
                  [&] { return group_norm(x, groups_, weight().value(), bias_value(), options_); });
}

Embedding::Embedding(const Scope& scope, int64_t count, int64_t size,
                     const EmbeddingOptions& options)
    : WeightedLayer(scope, as_layer(scope, table_plan, count, size, options)) {}

Tensor Embedding::operator()(Tensor indices) const {
  return as_layer(scope(), [&] { return take(weight().value(), indices); });
}

Dropout::Dropout(const Scope& scope, double rate)
    : scope_(scope),
      rate_(as_layer(scope, checked_rate, rate)),
      generator_(scope.generator("random_state")) {}

Tensor Dropout::operator()(Tensor x, Mode mode) const {
  return as_layer(scope_, [&] {
    if (!x.defined()) detail::throw_undefined_tensor();
    return mode == Mode::eval ? std::move(x) : dropout(std::move(x), rate_, generator_);
  });
}

Tensor Sequential::operator()(Tensor x, Mode mode) const {
  for (const Step& step : steps_) {
    x = step.with_mode_ ? step.with_mode_(std::move(x), mode) : step.without_mode_(std::move(x));
  }
  return x;
}

Tensor Sequential::operator()(Tensor x) const {
  for (const Step& step : steps_) {
    if (!step.without_mode_) {
      fail("Sequential", "step {} needs a Mode; call the net with Mode::train or Mode::eval",
           &step - steps_.data());
    }
    x = step.without_mode_(std::move(x));
  }
  return x;
}

}  // namespace spool
