#pragma once

#include "autograd/op/attributes.h"
#include "devices/kernels/update.h"

namespace spool::detail {

/// An optimiser's step on one device. The inputs are each parameter's value and moments, and then
/// all the gradients. The outputs are the new values and moments. It has no gradient rule.
struct UpdateOp {
  static constexpr const char* name = "optimizer_step";
  static constexpr bool updates_in_place = true;

  /// One parameter's share. The numbers are those of kernels::UpdateItem.
  struct Item {
    std::string_view parameter;
    double momentum;
    double rate;
    double decay = 0;
    double l2 = 0;
    double root_scale = 1;
    SPOOL_ATTRIBUTES(parameter, momentum, rate, decay, l2, root_scale);
  };

  const char* optimizer;
  kernels::UpdateRule rule;
  double smoothing;
  double eps;
  bool nesterov;
  std::vector<Item> items = {};
  SPOOL_ATTRIBUTES(optimizer, rule, smoothing, eps, nesterov, items);

  std::vector<TensorSpec> infer(Inputs inputs) const;
  void forward(Forward& call) const;
  void require_finite(Inputs inputs, Inputs outputs) const;
};

/// Which moments a rule keeps.
inline bool has_first_moment(kernels::UpdateRule rule, double momentum) {
  return rule == kernels::UpdateRule::adam || rule == kernels::UpdateRule::average || momentum != 0;
}
inline bool has_second_moment(kernels::UpdateRule rule) {
  return rule != kernels::UpdateRule::sgd && rule != kernels::UpdateRule::average;
}

}  // namespace spool::detail
