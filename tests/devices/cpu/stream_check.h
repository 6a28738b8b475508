// Compares the tuned kernels that are bound by memory with the portable ones, through the ops.
#pragma once

#include <spool/function.h>

#include "tests/support/check.h"
#include "tests/support/dice.h"
#include "tests/support/kernel_choice.h"

namespace spool::testing {

inline constexpr Tolerance exactly = {};

/// For sums of up to a few thousand terms of size 1, taken in another order.
Tolerance rounding_of_sums(DType dtype);

/// The outputs of `f`, and then its gradients for a random cotangent if the output is floating.
std::vector<Tensor> values_and_gradients(const Function& f, const std::vector<Tensor>& inputs);

/// On each SIMD target, `f` must run the kernels that `paths` names, and its values and gradients
/// must match those of the portable kernels. A target that only emulates vectors must decline.
/// Empty `paths` allow any tuned kernels, for a choice that depends on the vector's length.
void check_against_portable(const Function& f, const std::vector<Tensor>& inputs,
                            const std::string& paths, Tolerance tolerance);

/// The values and gradients of `f` must have the same bits on 1, 2, 3 and 8 threads.
void check_bits_across_threads(const Function& f, const std::vector<Tensor>& inputs);

/// Whole numbers from -2 to 2, so that most windows hold a tie and every sum is exact.
Tensor tensor_of_ties(const Shape& shape, uint64_t seed, DType dtype = DType::f32);

}  // namespace spool::testing
