#include "ops/shared/families.h"

namespace spool::detail {

OpTypes builtin_ops() {
  const std::vector<OpTypes> families = {
      primitive_ops(),
      custom_rule_ops(),
      // Elementwise, reducing and arranging.
      unary_ops(),
      arithmetic_ops(),
      activation_slope_ops(),
      select_ops(),
      convert_ops(),
      reduce_ops(),
      reshape_ops(),
      permute_ops(),
      slice_ops(),
      concat_ops(),
      index_ops(),

      // Windows and blocks.
      pool_ops(),
      conv_ops(),
      batch_block_ops(),
      resize_ops(),

      // Products, losses, normalisation and randomness.
      matmul_ops(),
      linalg_ops(),
      softmax_ops(),
      loss_ops(),
      batch_norm_ops(),
      random_ops(),
  };
  OpTypes all;
  for (const OpTypes& family : families) all.insert(all.end(), family.begin(), family.end());
  return all;
}

}  // namespace spool::detail
