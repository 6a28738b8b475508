#pragma once

#include "ops/shared/checks.h"

namespace spool::detail {

/// Some of a tensor's axes.
class AxisSet {
 public:
  AxisSet() = default;

  /// Refuses an axis that is out of range or repeated.
  AxisSet(std::string_view op, const Ints& axes, int rank) {
    for (const int64_t given : axes) {
      const int axis = resolve_axis(op, given, rank);
      if (contains(axis)) fail(op, "axis {} is given twice in {}", axis, axes);
      insert(axis);
    }
  }

  bool contains(int axis) const { return (bits_ >> axis & 1U) != 0; }
  void insert(int axis) { bits_ |= 1U << axis; }

  /// The same axes of each example, for vmap.
  AxisSet behind_examples() const {
    AxisSet moved;
    moved.bits_ = bits_ << 1U;
    return moved;
  }

  /// `shape` without these axes, or with them at extent 1.
  Shape reduced(const Shape& shape, bool keepdims) const {
    Ints dims;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (keepdims || !contains(axis)) dims.push_back(contains(axis) ? 1 : shape[axis]);
    }
    return dims;
  }

  /// The product of these axes' extents.
  int64_t extent(const Shape& shape) const {
    int64_t product = 1;
    for (int axis = 0; axis < shape.rank(); ++axis) product *= contains(axis) ? shape[axis] : 1;
    return product;
  }

  static void list_attributes(const AxisSet& self, Attributes& list) {
    for (int axis = 0; axis < max_rank; ++axis) {
      if (self.contains(axis)) list.add("axes", axis);
    }
  }

 private:
  unsigned bits_ = 0;
};

inline Ints all_axes(const Tensor& x) {
  Ints axes;
  for (int axis = 0; axis < x.rank(); ++axis) axes.push_back(axis);
  return axes;
}

}  // namespace spool::detail
