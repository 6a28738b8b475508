#pragma once

#include <spool/linalg.h>

namespace spool::detail {

/// scaled_dot_product_attention of the three thirds of the last dim, which are read in place.
Tensor packed_attention(const Tensor& qkv, const AttentionOptions& options);

}  // namespace spool::detail
