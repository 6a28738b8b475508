#pragma once

#include <spool/gradient_check.h>

#include "autograd/check/finite_differences.h"

namespace spool::detail {

/// Compares first derivatives, entry by entry or along random directions, and reports the worst.
GradientReport check_jacobian(const CheckedFunction& f, const GradientCheckOptions& options);

/// Weights of size 0.4 to 0.8 and either sign: none leaves its element untested, and none is the
/// cotangent of 1 that a rule could ignore.
std::vector<Term> random_terms(int64_t count, uint64_t seed);

/// Ranks verdicts from `passed` to `wrong`.
int severity(GradientVerdict verdict);

}  // namespace spool::detail
