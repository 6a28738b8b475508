// Two ways to describe which elements a kernel visits.
#pragma once

#include <spool/shape.h>

#include <array>

#include "core/elements.h"

namespace spool::kernels {

/// A tensor seen as [outer, length, inner] around one axis.
struct AxisExtents {
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;

  SPOOL_HD int64_t count() const { return outer * length * inner; }
};

/// `length` spans the axes from `first` to `last`, both included and not negative.
inline AxisExtents extents_around(const Shape& shape, int first, int last) {
  AxisExtents extents;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    (axis < first ? extents.outer : axis <= last ? extents.length : extents.inner) *= shape[axis];
  }
  return extents;
}

/// A row-major visit of an index space, with each operand's stride in elements along each dim.
/// A stride is 0 where an operand is broadcast, and negative where it is flipped.
template <int operands>
struct Walk {
  using Offsets = std::array<int64_t, operands>;

  Walk() { strides.fill({}); }  // With an initialiser, g++ uses a slow string instruction.

  int rank = 0;  ///< 0 visits one element.
  std::array<int64_t, max_rank> dims{};
  std::array<Offsets, max_rank> strides;

  /// Appends an inner dim. Unit dims vanish, and dims that every operand runs through merge.
  void append(int64_t dim, const Offsets& stride) {
    if (dim == 1) return;
    bool continues = rank > 0;
    for (int i = 0; continues && i < operands; ++i) {
      continues = strides[rank - 1][i] == stride[i] * dim;
    }
    if (continues) {
      dims[rank - 1] *= dim;
    } else {
      dims[rank++] = dim;
    }
    strides[rank - 1] = stride;
  }

  SPOOL_HD int64_t count() const {
    int64_t product = 1;
    for (int axis = 0; axis < rank; ++axis) product *= dims[axis];
    return product;
  }

  /// Each operand's offset at the `index`th step.
  SPOOL_HD Offsets offsets(int64_t index) const {
    Offsets result{};
    for (int axis = rank - 1; axis >= 0; --axis) {
      const int64_t rest = axis == 0 ? 0 : index / dims[axis];
      const int64_t position = index - rest * dims[axis];
      for (int i = 0; i < operands; ++i) result[i] += position * strides[axis][i];
      index = rest;
    }
    return result;
  }
};

/// Visits `result`, with operands of shapes that broadcast to it.
template <class... Shapes>
Walk<sizeof...(Shapes)> broadcast_walk(const Shape& result, const Shapes&... shapes) {
  const auto stride_along = [](const Shape& shape, int from_end) -> int64_t {
    if (from_end < -shape.rank() || shape[from_end] == 1) return 0;
    int64_t stride = 1;
    for (int later = from_end + 1; later < 0; ++later) stride *= shape[later];
    return stride;
  };
  Walk<sizeof...(Shapes)> walk;
  for (int axis = -result.rank(); axis < 0; ++axis) {
    walk.append(result[axis], {stride_along(shapes, axis)...});
  }
  return walk;
}

}  // namespace spool::kernels
