#include "devices/cpu/reduce/reduction_routines.h"

#include <algorithm>
#include <cmath>

#include "devices/kernels/reduce.h"
#include "devices/portable/rules/normalize_rule.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/reduce/reduction_routines.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/simd/vectors-inl.h"

#if SPOOL_HAS_SIMD
#include "devices/cpu/reduce/normalize-inl.h"
#include "devices/cpu/reduce/reduce-inl.h"
#include "devices/cpu/reduce/scatter-inl.h"
#include "devices/cpu/simd/math-inl.h"
// These need the headers above.
#include "devices/cpu/reduce/normalize_runs-inl.h"
#include "devices/cpu/reduce/softmax-inl.h"
// And this needs the runs.
#include "devices/cpu/reduce/layer_norm-inl.h"

namespace spool::cpu::HWY_NAMESPACE {
template <class T>
constexpr ReductionRoutines reduction_routines_of{
    .sum = Reduction<kernels::ReduceFn::sum, T>::routines,
    .max = Reduction<kernels::ReduceFn::max, T>::routines,
    .min = Reduction<kernels::ReduceFn::min, T>::routines,
    .add_chain = add_chain<T>,
    .sum_moments = pass_over_patch<T, NormPass::sum_moments>,
    .normalize = pass_over_patch<T, NormPass::normalize>,
    .sum_slopes = pass_over_patch<T, NormPass::sum_slopes>,
    .input_grad = pass_over_patch<T, NormPass::input_grad>,
    .fixed_grad = pass_over_patch<T, NormPass::fixed_grad>,
    .run_moments = run_moments<T>,
    .normalize_runs = normalize_runs<T>,
    .run_gradients = run_gradients<T>,
    .layer_norm = layer_norm_rows<T>,
    .layer_norm_grad = layer_norm_grad_rows<T>,
    .softmax = std::is_same_v<T, float> ? softmax_lines : nullptr,
    .softmax_grad = std::is_same_v<T, float> ? softmax_grad_lines : nullptr,
    .cross_entropy = std::is_same_v<T, float> ? cross_entropy_rows : nullptr};
}  // namespace spool::cpu::HWY_NAMESPACE
#endif

namespace spool::cpu {
SPOOL_EXPORT_ROUTINES(ReductionRoutines, reduction_routines)
}
