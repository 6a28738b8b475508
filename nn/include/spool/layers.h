// Layers are plain values, and a copy shares its weights. Their names, defaults and first values
// follow PyTorch, and their errors begin with their path. Each has `weight()` and `bias()`, but for
// Dropout and Sequential.
#pragma once

#include <spool/conv.h>
#include <spool/normalize.h>
#include <spool/store.h>

#include <functional>
#include <optional>

namespace SPOOL_API spool {

/// Whether a layer learns from this batch and adds noise, or only predicts.
enum class Mode : uint8_t { train, eval };

namespace detail {

template <class Layer>
concept TakesMode = std::is_invocable_r_v<Tensor, const Layer&, Tensor, Mode>;
template <class Layer>
concept TakesNoMode = std::is_invocable_r_v<Tensor, const Layer&, Tensor>;

struct WeightPlan;

/// A layer that has a weight and perhaps a bias.
class WeightedLayer {
 public:
  const Parameter& weight() const& { return weight_; }
  Parameter weight() const&& { return weight_; }
  /// Empty if the layer was made without one.
  const std::optional<Parameter>& bias() const& { return bias_; }
  std::optional<Parameter> bias() const&& { return bias_; }

 protected:
  WeightedLayer(const Scope& scope, const WeightPlan& plan);

  const Scope& scope() const { return scope_; }
  Tensor bias_value() const { return bias_ ? bias_->value() : Tensor(); }

 private:
  WeightedLayer(const Scope& scope, const WeightPlan& plan, const Tensor& bias);

  Scope scope_;
  Parameter weight_;
  std::optional<Parameter> bias_;
};

}  // namespace detail

struct LinearLayerOptions {
  detail::NamedFields named = {};
  bool bias = true;
  Activation activation = Activation::none;
  /// For the weight and for the bias. Each is PyTorch's default if empty.
  std::optional<Init> init = {};
  std::optional<Init> bias_init = {};
};

/// [..., in] to [..., out], with a weight of [in, out].
class Linear : public detail::WeightedLayer {
 public:
  Linear(const Scope& scope, int64_t in, int64_t out, const LinearLayerOptions& options = {});
  Tensor operator()(Tensor x) const;

 private:
  Activation activation_;
};

/// As ConvOptions. The layout fixes the number of spatial dims: "NWC" has one, "NDHWC" three.
struct ConvLayerOptions {
  detail::NamedFields named = {};
  /// One entry for all spatial dims, or one for each.
  Ints window = {};
  Ints strides = 1;
  Ints dilations = 1;
  Padding padding = {};
  Layout layout = {};
  int64_t groups = 1;
  bool bias = true;
  Activation activation = Activation::none;
  /// As in LinearLayerOptions.
  std::optional<Init> init = {};
  std::optional<Init> bias_init = {};
};

/// `conv` from `in` channels to `out`, with a weight of [window..., in / groups, out].
class Conv : public detail::WeightedLayer {
 public:
  Conv(const Scope& scope, int64_t in, int64_t out, const ConvLayerOptions& options);
  Tensor operator()(Tensor x) const;

 private:
  ConvOptions options_;
};

/// As ConvLayerOptions and ConvTransposeOptions.
struct ConvTransposeLayerOptions {
  detail::NamedFields named = {};
  Ints window = {};
  Ints strides = 1;
  Ints dilations = 1;
  Padding padding = {};
  Layout layout = {};
  int64_t groups = 1;
  bool bias = true;
  Activation activation = Activation::none;
  Ints output_padding = 0;
  std::optional<Init> init = {};
  std::optional<Init> bias_init = {};
};

/// `conv_transpose` from `in` channels to `out`, with a weight of [window..., out / groups, in].
class ConvTranspose : public detail::WeightedLayer {
 public:
  ConvTranspose(const Scope& scope, int64_t in, int64_t out,
                const ConvTransposeLayerOptions& options);
  Tensor operator()(Tensor x) const;

 private:
  ConvTransposeOptions options_;
};

struct BatchNormLayerOptions {
  detail::NamedFields named = {};
  /// -1 for channels-last, 1 for NCHW.
  int64_t channel_axis = -1;
  double eps = 1e-5;
  Activation activation = Activation::none;
  /// The weight of each batch in the running statistics.
  double momentum = 0.1;
  /// Without its scale, `weight()` is a frozen parameter of ones that is in no store. Without
  /// either, the layer is PyTorch's with affine=False.
  bool scale = true;
  bool bias = true;
};

/// Training normalises by the batch's statistics and folds them into the running ones, with the
/// variance unbiased. Evaluation normalises by the running ones. Training refuses a batch with one
/// value for each channel, and keeps one whose statistics are not finite out of the running ones.
/// While all that it could train is frozen, the layer evaluates in either mode.
class BatchNorm : public detail::WeightedLayer {
 public:
  BatchNorm(const Scope& scope, int64_t channels, const BatchNormLayerOptions& options = {});
  Tensor operator()(Tensor x, Mode mode) const;

  const Parameter& running_mean() const& { return running_mean_; }
  Parameter running_mean() const&& { return running_mean_; }
  const Parameter& running_var() const& { return running_var_; }
  Parameter running_var() const&& { return running_var_; }

 private:
  Tensor shift() const { return bias() ? bias_value() : zeros_; }

  Parameter running_mean_;
  Parameter running_var_;
  Tensor zeros_;
  BatchNormOptions options_;
  double momentum_;
  bool has_scale_;
};

/// Normalises the trailing dims, which must be `shape`.
class LayerNorm : public detail::WeightedLayer {
 public:
  LayerNorm(const Scope& scope, const Shape& shape, const LayerNormOptions& options = {});
  Tensor operator()(Tensor x) const;

 private:
  LayerNormOptions options_;
};

/// Normalises each sample's `groups` runs of channels. `groups` must divide `channels`.
class GroupNorm : public detail::WeightedLayer {
 public:
  GroupNorm(const Scope& scope, int64_t groups, int64_t channels,
            const GroupNormOptions& options = {});
  Tensor operator()(Tensor x) const;

 private:
  int64_t groups_;
  GroupNormOptions options_;
};

struct EmbeddingOptions {
  detail::NamedFields named = {};
  /// `Init::normal(0, 1)` if empty.
  std::optional<Init> init = {};
};

/// A table of `count` vectors: integer indices [...] to [..., size].
class Embedding : public detail::WeightedLayer {
 public:
  Embedding(const Scope& scope, int64_t count, int64_t size, const EmbeddingOptions& options = {});
  Tensor operator()(Tensor indices) const;
};

/// `dropout` in training, and nothing in evaluation. Its random state is an entry of the store.
class Dropout {
 public:
  explicit Dropout(const Scope& scope, double rate = 0.5);
  Tensor operator()(Tensor x, Mode mode) const;

 private:
  Scope scope_;
  double rate_;
  Generator generator_;
};

/// Layers or functions, one after another: `Sequential net{Linear(...), relu, Dropout(...)}`.
class Sequential {
 public:
  /// Any callable of (Tensor) or (Tensor, Mode) that gives a Tensor.
  class Step {
   public:
    template <class Layer>
      requires(detail::TakesMode<Layer> || detail::TakesNoMode<Layer>)
    Step(Layer layer) {
      const auto shared = std::make_shared<const Layer>(std::move(layer));
      if constexpr (detail::TakesMode<Layer>) {
        with_mode_ = [shared](Tensor x, Mode mode) { return (*shared)(std::move(x), mode); };
      }
      if constexpr (detail::TakesNoMode<Layer>) {
        without_mode_ = [shared](Tensor x) { return (*shared)(std::move(x)); };
      }
    }
    /// These pick Spool's function where C has one of the same name, as with `tanh`.
    Step(Tensor (*function)(Tensor)) : without_mode_(function) {}
    Step(Tensor (*function)(const Tensor&)) : without_mode_(function) {}

   private:
    friend class Sequential;

    std::function<Tensor(Tensor, Mode)> with_mode_;
    std::function<Tensor(Tensor)> without_mode_;
  };

  Sequential() = default;
  Sequential(std::initializer_list<Step> steps) : steps_(steps) {}

  void push_back(Step step) { steps_.push_back(std::move(step)); }
  /// Gives `mode` to the steps that take one.
  Tensor operator()(Tensor x, Mode mode) const;
  /// Throws if a step needs a Mode.
  Tensor operator()(Tensor x) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace spool
