// Working with dims that may be unknown.
#pragma once

#include <spool/shape_inference.h>

#include "core/fail.h"

namespace spool::detail {

template <>
inline constexpr bool formats_by_to_string<PartialShape> = true;

template <class... Dims>
constexpr bool known(Dims... dims) {
  return ((dims != unknown) && ...);
}

/// Whether what is known rules out that they are equal.
constexpr bool differ(int64_t a, int64_t b) { return known(a, b) && a != b; }

/// Whether what is known rules out that `value` is at least `least`.
constexpr bool below(int64_t value, int64_t least) { return known(value, least) && value < least; }

/// Refuses, in a real call, what only shape inference takes.
inline void require_known(std::string_view op, bool all_known) {
  if (!all_known) fail(op, "an option is spool::unknown, which only shape inference takes");
}

/// `rank` dims: those of `shape`, or unknown ones if its rank is.
inline Ints dims_of(const PartialShape& shape, int rank) {
  Ints dims;
  for (int axis = 0; axis < rank; ++axis) dims.push_back(shape[axis]);
  return dims;
}

}  // namespace spool::detail
