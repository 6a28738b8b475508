// Tells whether a tensor has changed, without keeping it and without waiting for a GPU.
#pragma once

#include <spool/tensor.h>

namespace spool::detail {

/// A few hundred sums of the elements of `x`, on its device.
Tensor fingerprint(const Tensor& x);

/// Throws "op: complaint" unless two fingerprints are the same. A GPU reports that as late as it
/// does a bad index. Both strings are literals.
void require_same_fingerprint(const char* op, const char* complaint, const Tensor& a,
                              const Tensor& b);

}  // namespace spool::detail
