// Optimisers, with PyTorch's defaults and arithmetic. A setting out of range is refused, and
// so is a step on parameters whose dtype would round a setting away.
#pragma once

#include <spool/schedule.h>
#include <spool/tape.h>

#include <optional>

namespace SPOOL_API spool {

namespace detail {
struct OptimizerState;
struct NnAccess;
}  // namespace detail

/// What a group of parameters does differently. The rest stays as each of them has it.
struct GroupOptions {
  detail::NamedFields named = {};
  std::optional<double> learning_rate = {};
  std::optional<double> weight_decay = {};
  /// Adam's `beta1`.
  std::optional<double> momentum = {};
};

/// What the optimisers share. It meets its parameters in `step`, and tells them apart by name.
/// Copies refer to the same optimiser, on which threads take turns.
class Optimizer {
 public:
  // Moving copies, so that no Optimizer is ever empty.
  Optimizer(const Optimizer&) = default;
  Optimizer& operator=(const Optimizer&) = default;

  /// Updates the parameters that have a gradient, with one kernel for each group. Tensors that
  /// `Parameter::value` gave earlier do not change. Throws if no parameter has a gradient.
  void step(const Gradients& gradients);

  /// Gives `parameters` the settings that `options` names. Groups may overlap; where two name the
  /// same setting, the later one holds. None may be empty. A group also holds the parameters that
  /// `store.trainable` left out for being frozen.
  void add_group(const detail::Trainable& parameters, const GroupOptions& options);

  /// How many steps have been taken, which is the schedule's position.
  int64_t steps() const;
  /// The next step's rate for parameters that are in no group.
  double learning_rate() const;
  /// Multiplies every group's rate from now on, as when the loss has stopped falling.
  void scale_learning_rate(double factor);

 protected:
  explicit Optimizer(std::shared_ptr<detail::OptimizerState> state);

 private:
  friend struct detail::NnAccess;

  std::shared_ptr<detail::OptimizerState> state_;
};

struct SGDOptions {
  detail::NamedFields named = {};
  double learning_rate = 1e-3;
  Schedule schedule = {};
  double weight_decay = 0;
  double momentum = 0;
  /// It needs a momentum above 0.
  bool nesterov = false;
};

/// Gradient descent, with optional momentum.
class SGD : public Optimizer {
 public:
  explicit SGD(const SGDOptions& options = {});
};

struct AdamOptions {
  detail::NamedFields named = {};
  double learning_rate = 1e-3;
  Schedule schedule = {};
  /// Times the parameter, it is added to the gradient.
  double weight_decay = 0;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
};

/// Adam, with weight decay as an L2 penalty.
class Adam : public Optimizer {
 public:
  explicit Adam(const AdamOptions& options = {});
};

struct AdamWOptions {
  detail::NamedFields named = {};
  double learning_rate = 1e-3;
  Schedule schedule = {};
  /// Times the learning rate, it is the share of the parameter that each step takes away.
  double weight_decay = 0.01;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
};

/// Adam, with weight decay that is decoupled from the gradient.
class AdamW : public Optimizer {
 public:
  explicit AdamW(const AdamWOptions& options = {});
};

/// Whose arithmetic RMSprop follows.
enum class RMSpropStyle : uint8_t {
  pytorch,
  /// `eps` is inside the root, the momentum gathers steps that include the learning rate, and
  /// weight decay is decoupled, as AdamW's.
  keras,
  /// The same with an L2 penalty and a mean square that starts at 1, as in TensorFlow 1 and timm's
  /// RMSpropTF.
  tensorflow,
};

struct RMSpropOptions {
  detail::NamedFields named = {};
  double learning_rate = 1e-2;
  Schedule schedule = {};
  double weight_decay = 0;
  double momentum = 0;
  /// The smoothing of the mean square.
  double alpha = 0.99;
  double eps = 1e-8;
  /// It changes none of the defaults above.
  RMSpropStyle style = RMSpropStyle::pytorch;
};

/// Divides each gradient by the root of its running mean square.
class RMSprop : public Optimizer {
 public:
  explicit RMSprop(const RMSpropOptions& options = {});
};

}  // namespace spool
