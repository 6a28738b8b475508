// Whole derivative matrices. They can be differentiated again.
#pragma once

#include <spool/function.h>

namespace SPOOL_API spool {

/// `jacobian(f)(x)` has the shape of f's one output followed by that of `x`. With a vector of
/// inputs there is one for each. It costs a backward pass for each output element.
Function jacobian(const Function& f);

/// `hessian(f)(x)` has the shape of `x` twice, for an `f` of one input and one output element.
Function hessian(const Function& f);

}  // namespace spool
