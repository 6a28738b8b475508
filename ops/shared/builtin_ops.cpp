#include <spool/op_list.h>

#include "ops/shared/families.h"

namespace spool {

std::vector<std::string> registered_ops() {
  using namespace detail;
  std::vector<std::string> names;
  // Listed by hand, because static archives drop objects that only register themselves.
  for (const OpTypes& family : {primitive_ops(),   custom_rule_ops(), fingerprint_ops(),
                                unary_ops(),       arithmetic_ops(),  activation_slope_ops(),
                                select_ops(),      convert_ops(),     update_ops(),
                                range_ops(),       reduce_ops(),      reshape_ops(),
                                permute_ops(),     slice_ops(),       concat_ops(),
                                index_ops(),       pool_ops(),        conv_ops(),
                                batch_block_ops(), resize_ops(),      matmul_ops(),
                                linalg_ops(),      softmax_ops(),     loss_ops(),
                                batch_norm_ops(),  layer_norm_ops(),  random_ops(),
                                sort_ops(),        recurrent_ops(),   attention_ops()}) {
    for (const OpType* type : family) names.emplace_back(type->name);
  }
  const std::vector<std::string> users = user_op_names();
  names.insert(names.end(), users.begin(), users.end());
  return names;
}

}  // namespace spool
