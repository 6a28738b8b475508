#include "devices/cpu/window/window_routines.h"

#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/window/window_routines.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/simd/vectors-inl.h"

#if SPOOL_HAS_SIMD
#include "devices/cpu/window/window_blocks-inl.h"
// These need the header above.
#include "devices/cpu/window/max_pool-inl.h"
#include "devices/cpu/window/window_sum-inl.h"
#endif

namespace spool::cpu::HWY_NAMESPACE {

#if SPOOL_HAS_SIMD
template <class T>
constexpr WindowRoutines window_routines_of{lane_count<T>,
                                            max_groups<T>,
                                            route_groups<T>,
                                            average_groups<T>,
                                            average_adjoint_groups<T>,
                                            depthwise_groups<T>,
                                            filter_grad_groups<T>};
#endif

const WindowRoutines* window_table([[maybe_unused]] DType dtype) {
#if SPOOL_HAS_SIMD
  if (dtype == DType::f32) return &window_routines_of<float>;
  if (dtype == DType::f64) return &window_routines_of<double>;
#endif
  return nullptr;
}

}  // namespace spool::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(window_table);

const WindowRoutines* window_routines(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(window_table)(dtype);
}

}  // namespace spool::cpu
#endif
