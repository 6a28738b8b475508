// Scaling and clipping Gradients. All of it can be differentiated again.
#pragma once

#include <spool/tape.h>

namespace SPOOL_API spool {

/// These scale every gradient, those of watched tensors too.
Gradients& operator*=(Gradients& gradients, double factor);
Gradients& operator/=(Gradients& gradients, double divisor);

/// The Euclidean norm of all the parameters' gradients together, as a tensor of rank 0. It is
/// infinite only if a gradient is, or if their dtype cannot hold it.
Tensor global_norm(const Gradients& gradients);

/// Scales the gradients down so that their `global_norm` is at most `max_norm`, and returns what it
/// was before. Finite gradients may be of any size.
Tensor clip_norm(Gradients& gradients, double max_norm);

}  // namespace spool
