// The ops that batch norms are rewritten into. All are channels-last.
#pragma once

#include "ops/norm/batch_norm_ops.h"

namespace spool::graph {

/// Takes the inputs of several batch norms, one after another.
struct NormConcatOp {
  static constexpr const char* name = "batch_norm+concat";
  std::vector<detail::Normalization> norms;
  SPOOL_ATTRIBUTES(norms);

  detail::RowRule row_rule(Inputs inputs) const {
    return detail::norm_row_rule(inputs, norms[0].axis, detail::RowRule::apart);
  }
  void forward(Forward& call) const;
};

/// Takes the inputs of BatchNormGradOp, and gives dscale and dbias.
struct NormSumsOp {
  static constexpr const char* name = "batch_norm_sums";
  detail::Normalization norm;
  SPOOL_ATTRIBUTES(norm);

  detail::RowRule row_rule(Inputs inputs) const {
    return detail::norm_row_rule(inputs, norm.axis, detail::RowRule::summed);
  }
  kernels::NormalizeGrad kernel(const Forward& call, void* dx, void* dscale, void* dbias) const;
  void forward(Forward& call) const;
};

/// Takes those inputs and those sums, and gives dx through the batch's own statistics.
struct NormInputGradOp {
  static constexpr const char* name = "batch_norm_input_grad";
  static constexpr unsigned overwritable_inputs = 1U << detail::Normalization::dy;
  NormSumsOp sums;
  int64_t count;  ///< Of each channel's elements in the whole batch.
  SPOOL_ATTRIBUTES(sums, count);

  /// Otherwise it must have the whole batch, to sum it in a form that cannot overflow.
  static bool has_finite_sums(Inputs inputs);

  detail::RowRule row_rule(Inputs inputs) const {
    return detail::norm_row_rule(inputs, sums.norm.axis, detail::RowRule::apart);
  }
  void forward(Forward& call) const;
};

/// For a tensor of f32 or f64 on the CPU.
/// Unlike the tuned kernels' scan, this needs no SIMD.
bool is_all_finite(const Tensor& x);

}  // namespace spool::graph
