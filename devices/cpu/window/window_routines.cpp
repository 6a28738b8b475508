#include "devices/cpu/window/window_routines.h"

#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/window/window_routines.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/simd/vectors-inl.h"

#if SPOOL_HAS_SIMD
#include "devices/cpu/window/window_blocks-inl.h"
#include "devices/cpu/window/window_grids-inl.h"
// These need the headers above.
#include "devices/cpu/window/max_pool-inl.h"
#include "devices/cpu/window/window_sum-inl.h"

namespace spool::cpu::HWY_NAMESPACE {
template <class T>
constexpr WindowRoutines window_routines_of{
    lane_count<T>,     max_groups<T, false>,      max_groups<T, true>, route_groups<T>,
    average_groups<T>, average_adjoint_groups<T>, depthwise_groups<T>, filter_grad_groups<T>};
}  // namespace spool::cpu::HWY_NAMESPACE
#endif

namespace spool::cpu {
SPOOL_EXPORT_ROUTINES(WindowRoutines, window_routines)
}
