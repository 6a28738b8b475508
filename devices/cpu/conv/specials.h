// Looks for the values that products treat apart: zeros, NaNs and infinities.
#pragma once

#include <span>

#include "devices/cpu/element/element_routines.h"
#include "devices/kernels/conv.h"

namespace spool::cpu {

template <class T>
Specials specials_in(std::span<const T> values);

/// Those of the operand `b`, which is scanned once if its forms are kept.
template <class T>
Specials specials_in_filter(const kernels::Conv& conv);

template <class T>
std::span<const T> elements_at(const void* data, int64_t count) {
  return {static_cast<const T*>(data), static_cast<size_t>(count)};
}

}  // namespace spool::cpu
