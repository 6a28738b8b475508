#include "ops/sequence/attention.h"

#include <spool/arrange.h>
#include <spool/attention.h>

#include <algorithm>
#include <cmath>

#include "core/settings.h"
#include "nn/store/store_state.h"
#include "ops/shared/matrix_shapes.h"

namespace spool {
namespace {

constexpr const char* attention_layer = "MultiHeadAttention";

std::array<int64_t, 3> attention_widths(int64_t width, int64_t heads,
                                        const MultiHeadAttentionOptions& options) {
  const std::array widths = {width, options.key_width.value_or(width),
                             options.value_width.value_or(width)};
  detail::require_at_least(attention_layer, "the width", width, 1);
  detail::require_at_least(attention_layer, "key_width", widths[1], 1);
  detail::require_at_least(attention_layer, "value_width", widths[2], 1);
  detail::require_at_least(attention_layer, "the number of heads", heads, 1);
  detail::require_fraction(attention_layer, "dropout", options.dropout);
  if (width % heads != 0) {
    detail::fail(attention_layer, "a width of {} does not split into {} equal heads", width, heads);
  }
  return widths;
}

Parameter projection_weight(const Scope& scope, const char* name, const Shape& shape, double bound,
                            const std::optional<Init>& init) {
  return scope.parameter(name, shape, init.value_or(Init::uniform(-bound, bound)),
                         {.role = Role::linear_weight});
}

std::vector<Parameter> input_projections(const Scope& scope, const std::array<int64_t, 3>& widths,
                                         const std::optional<Init>& init) {
  const auto glorot = [&](const char* name, const Shape& shape) {
    const double bound = std::sqrt(6 / static_cast<double>(shape[0] + shape[1]));
    return projection_weight(scope, name, shape, bound, init);
  };
  const auto [width, key_width, value_width] = widths;
  if (key_width == width && value_width == width) {
    // The shape refuses a width that would overflow.
    return {glorot("in_proj_weight", {width, Shape(3, width).numel()})};
  }
  return {glorot("q_proj_weight", {width, width}), glorot("k_proj_weight", {key_width, width}),
          glorot("v_proj_weight", {value_width, width})};
}

std::optional<Parameter> projection_bias(const Scope& scope, const char* name, int64_t size,
                                         bool is_wanted) {
  if (!is_wanted) return {};
  return scope.parameter(name, size, Init::constant(0));
}

}  // namespace

MultiHeadAttention::MultiHeadAttention(const Scope& scope, int64_t width, int64_t heads,
                                       const MultiHeadAttentionOptions& options)
    : scope_(scope),
      heads_(heads),
      dropout_(options.dropout),
      widths_(detail::as_layer(scope, attention_widths, width, heads, options)),
      in_weights_(input_projections(scope, widths_, options.init)),
      in_bias_(projection_bias(scope, "in_proj_bias", 3 * width, options.bias)),
      out_weight_(projection_weight(scope / "out_proj", "weight", {width, width},
                                    1 / std::sqrt(width), options.init)),
      out_bias_(projection_bias(scope / "out_proj", "bias", width, options.bias)) {
  if (dropout_ > 0) generator_ = scope.generator("random_state");
}

Mode MultiHeadAttention::only_mode() const {
  return detail::as_layer(scope_, [&] {
    if (dropout_ == 0) return Mode::eval;
    detail::fail(attention_layer, "it has dropout, so call it with Mode::train or Mode::eval");
  });
}

Tensor MultiHeadAttention::operator()(const Tensor& x, const AttentionMasks& masks) const {
  return (*this)(x, x, x, only_mode(), masks);
}

Tensor MultiHeadAttention::operator()(const Tensor& x, Mode mode,
                                      const AttentionMasks& masks) const {
  return (*this)(x, x, x, mode, masks);
}

Tensor MultiHeadAttention::operator()(const Tensor& queries, const Tensor& keys,
                                      const Tensor& values, const AttentionMasks& masks) const {
  return (*this)(queries, keys, values, only_mode(), masks);
}

Tensor MultiHeadAttention::operator()(const Tensor& queries, const Tensor& keys,
                                      const Tensor& values, Mode mode,
                                      const AttentionMasks& masks) const {
  const auto project = [&](const Tensor& x, const Tensor& weight, const Tensor& bias) {
    return linear(x, weight, {.bias = bias, .precision = detail::precision_of(scope_)});
  };
  const auto value_of = [](const auto& bias) { return bias ? bias->value() : Tensor(); };
  const AttentionOptions options{.causal = masks.causal,
                                 .key_is_padding = masks.key_is_padding,
                                 .may_attend = masks.may_attend,
                                 .score_bias = masks.score_bias,
                                 .heads = heads_,
                                 .dropout = mode == Mode::train ? dropout_ : 0,
                                 .generator = generator_};
  const auto attended = [&] {
    std::array inputs = {queries, keys, values};
    for (int i = 0; i < 3; ++i) {
      if (!inputs[i].defined()) detail::throw_undefined_tensor();
      if (inputs[i].rank() < 2 || inputs[i].dim(-1) != widths_[i]) {
        detail::fail(attention_layer, "the {} have shape {}, but must be [..., length, {}]",
                     std::array{"queries", "keys", "values"}[i], inputs[i].shape(), widths_[i]);
      }
    }
    const auto rows = [](const Tensor& x) { return detail::leading_dims(x.shape(), x.rank() - 1); };
    if (rows(keys) != rows(values) ||
        detail::batch_dims(queries.shape()) != detail::batch_dims(keys.shape())) {
      detail::fail(attention_layer,
                   "queries {}, keys {} and values {} need the same batch dims, which come first, "
                   "and the last two the same length",
                   queries.shape(), keys.shape(), values.shape());
    }
    if (&queries == &keys && &keys == &values) {
      return detail::packed_attention(project(queries, in_weights_[0].value(), value_of(in_bias_)),
                                      options);
    }
    std::vector<Tensor> weights(in_weights_.size());
    std::ranges::transform(in_weights_, weights.begin(), [](auto& one) { return one.value(); });
    if (weights.size() == 1) weights = split(weights[0], 3, 1);
    const auto biases = in_bias_ ? split(in_bias_->value(), 3) : std::vector<Tensor>(3);
    for (int i = 0; i < 3; ++i) inputs[i] = project(inputs[i], weights[i], biases[i]);
    return scaled_dot_product_attention(inputs[0], inputs[1], inputs[2], options);
  };
  return detail::as_layer(
      scope_, [&] { return project(attended(), out_weight_.value(), value_of(out_bias_)); });
}

}  // namespace spool
