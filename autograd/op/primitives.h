// The three ops that the engine itself needs.
#pragma once

#include <spool/tensor.h>

namespace spool::detail {

/// `x` under a fresh identity, with gradients passing through.
Tensor identity(Tensor x);

/// The sum of two floating tensors of one spec.
Tensor add_alike(Tensor a, Tensor b);

Tensor filled(const TensorSpec& spec, Scalar value);

}  // namespace spool::detail
