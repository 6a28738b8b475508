#pragma once

#include <spool/function.h>
#include <spool/op.h>

#include "autograd/op/attributes.h"

namespace spool::detail {

/// The forward half of an op whose outputs exist before it is applied.
struct FinishedOutputs {
  const std::vector<Tensor>* outputs;  ///< Valid during apply_op only.

  /// None: the rest of such an op serves its gradient alone.
  static void list_attributes(const FinishedOutputs& /*op*/, Attributes& /*list*/) {}

  std::vector<TensorSpec> infer(Inputs inputs) const;
  void view(const Views& call) const;
};

struct CustomGradientOp : FinishedOutputs {
  static constexpr const char* name = "custom_gradient";
  Function rule;
  int output_count;

  void save(Save& call) const;
  void backward(Backward& call) const;
};

}  // namespace spool::detail
