#pragma once

#include "devices/kernels/conv.h"
#include "ops/window/window_frame.h"

namespace spool::detail {

/// One convolution's shapes, with its three passes on channels-last tensors. Those serve gradient
/// rules, so their products are masked.
struct ConvPlan {
  KernelWindow at;
  Shape filter_shape;
  int64_t groups;
  Precision precision;
  bool masked = false;
  SPOOL_ATTRIBUTES(at, filter_shape, groups, precision, masked);

  ConvPlan for_gradient() const { return {at, filter_shape, groups, precision, true}; }
  Tensor output(const Tensor& x, const Tensor& filter) const;
  Tensor filter_grad(const Tensor& x, const Tensor& dy) const;
  /// Gives one of `call`'s inputs the input gradient, added to what it has in the same pass.
  void add_input_grad(Backward& call, int input, const Tensor& dy, const Tensor& filter) const;

  kernels::Conv kernel(kernels::ConvPass pass, Forward& call) const;
  RowRule row_rule(kernels::ConvPass pass) const;
};

/// Takes x, the filter and optionally a bias.
struct ConvOp {
  static constexpr const char* name = "conv";
  ConvPlan plan;
  bool fuses_relu = false;
  SPOOL_ATTRIBUTES(plan, fuses_relu);

  TensorSpec infer(Inputs inputs) const;
  RowRule row_rule(Inputs /*inputs*/) const { return plan.row_rule(kernels::ConvPass::forward); }
  void forward(Forward& call) const;
  void batch(Examples& call) const {
    ConvOp all = *this;
    all.plan.at.apply_to_examples(call, all, 0b110);
  }
  void save(Save& call) const;
  void backward(Backward& call) const;
};

}  // namespace spool::detail
