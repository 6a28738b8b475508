#pragma once

#include "autograd/op/attributes.h"
#include "autograd/op/row_rule.h"
#include "devices/kernels/divide_up.h"
#include "devices/kernels/normalize.h"

namespace spool::detail {

/// `use`, if the channels are last. A run has enough elements to pay for its channels' set-up.
inline RowRule norm_row_rule(Inputs inputs, int axis, RowRule::Use use) {
  const Shape& shape = inputs[0].shape();
  if (axis == 0 || axis != shape.rank() - 1 || shape.numel() == 0) return {};
  return {use, false, kernels::divide_up(64 * shape[0] * shape[axis], shape.numel())};
}

/// Gives each channel's mean, biased variance and deviation, which is sqrt(variance + eps).
struct MomentsOp {
  static constexpr const char* name = "moments";
  enum Output { mean, variance, deviation };
  int axis;
  double eps;
  SPOOL_ATTRIBUTES(axis, eps);

  std::array<TensorSpec, 3> infer(Inputs inputs) const;
  /// Its runs are not summed but pooled: see graph/blocks/merge.cpp.
  RowRule row_rule(Inputs inputs) const { return norm_row_rule(inputs, axis, RowRule::summed); }
  void forward(Forward& call) const;
  void batch(Examples& call) const;
  void save(Save& call) const;
  void backward(Backward& call) const;
};

/// What batch norm and its gradient share. Both take these inputs, and the gradient also dy.
struct Normalization {
  enum Input { x, mean, spread, scale, bias, dy };
  enum class Spread : uint8_t {
    variance,
    deviation,
    /// It and the mean are x's own. They come in as constants, and the rules account for them.
    own_deviation,
  };

  int axis;
  double eps;
  bool relu;
  Spread kind;
  SPOOL_ATTRIBUTES(axis, eps, relu, kind);

  bool has_batch_statistics() const { return kind == Spread::own_deviation; }

  /// The kernel without x and y.
  kernels::Normalize numbers(Inputs inputs) const;
  kernels::Normalize kernel(Inputs inputs, void* y) const;

  /// What the kernels divide by.
  Tensor divisor(const Tensor& values) const;

  /// The result with no scale, bias or relu.
  Tensor standardize(const Tensor& values, const Tensor& means, const Tensor& spreads) const;
};

/// Gives dx, dscale and dbias. An unwanted dx is left empty.
struct BatchNormGradOp : Normalization {
  static constexpr const char* name = "batch_norm_grad";
  static constexpr unsigned overwritable_inputs = 1U << dy;
  bool wants_dx;

  static void list_attributes(const BatchNormGradOp& op, Attributes& list) {
    list.add_each("normalization, wants_dx", Normalization{op}, op.wants_dx);
  }

  std::array<TensorSpec, 3> infer(Inputs inputs) const;
  void forward(Forward& call) const;
  void batch(Examples& call) const;
  void save(Save& call) const { call.all_inputs(); }

  void backward(Backward& call) const;

  std::vector<Tensor> plain(const std::vector<Tensor>& inputs) const;
};

struct BatchNormOp : Normalization {
  static constexpr const char* name = "batch_norm";
  static constexpr unsigned overwritable_inputs = 1U << x;

  TensorSpec infer(Inputs inputs) const { return inputs[x].spec(); }

  RowRule row_rule(Inputs inputs) const { return norm_row_rule(inputs, axis, RowRule::apart); }
  void forward(Forward& call) const;
  void batch(Examples& call) const;
  void save(Save& call) const { call.all_inputs(); }

  void backward(Backward& call) const;
};

/// Takes the running mean and variance, and then the batch's.
struct RunningMomentsOp {
  static constexpr const char* name = "running_moments";
  double momentum;
  double unbiasing;
  SPOOL_ATTRIBUTES(momentum, unbiasing);

  std::array<TensorSpec, 2> infer(Inputs inputs) const;
  void forward(Forward& call) const;
};

}  // namespace spool::detail
