#include "devices/cpu/element/element_routines.h"

#include <cmath>
#include <concepts>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/element/element_routines.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/simd/vectors-inl.h"

#if SPOOL_HAS_SIMD
#include "devices/cpu/simd/math-inl.h"
// These need the headers above.
#include "devices/cpu/element/bernoulli-inl.h"
#include "devices/cpu/element/binary-inl.h"
#include "devices/cpu/element/cast-inl.h"
#include "devices/cpu/element/copy-inl.h"
#include "devices/cpu/element/unary-inl.h"
#include "devices/cpu/element/update-inl.h"

namespace spool::cpu::HWY_NAMESPACE {
template <class T>
constexpr NumberRoutines number_routines_of{.unary = unary_routine<T>,
                                            .binary = binary_routine<T>,
                                            .select = select_tile<Word<T>>,
                                            .copy_thin = copy_thin_rows<Word<T>>};

inline const NumberRoutines* routines_of_number(DType dtype) {
  return detail::visit_number(dtype, []<class T>(T) { return &number_routines_of<T>; });
}

template <class T>
constexpr ElementRoutines element_routines_of{number_routines_of<T>,
                                              routines_of_number,
                                              cast_routine,
                                              find_specials<T>,
                                              std::is_same_v<T, float> ? bernoulli_range : nullptr,
                                              update_range<T>,
                                              copy_tile<Word<T>>,
                                              transpose_tile<Word<T>>};
}  // namespace spool::cpu::HWY_NAMESPACE
#endif

namespace spool::cpu {
SPOOL_EXPORT_ROUTINES(ElementRoutines, element_routines)
}
