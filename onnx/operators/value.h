#pragma once

#include <spool/arrange.h>

#include "onnx/shared/axis_order.h"

namespace spool::importing {

using detail::AxisOrder;

/// A tensor as ONNX sees it, and the order in which its axes are stored.
struct Value {
  Value() = default;
  Value(Tensor x) : stored(std::move(x)), order(detail::plain_order(stored.rank())) {}
  Value(Tensor x, const AxisOrder& axes) : stored(std::move(x)), order(axes) {}

  int rank() const { return order.size(); }
  DType dtype() const { return stored.dtype(); }
  Ints dims() const { return detail::as_stored(Ints(stored.shape()), places()); }
  int64_t dim(int64_t axis) const { return dims()[axis]; }
  /// Where each axis is stored.
  Ints places() const { return detail::places_of(order, detail::plain_order(rank())); }
  bool is_plain() const { return order == detail::plain_order(rank()); }

  /// The value stays in the order that is asked for, which spares its next reader the move.
  Tensor in_order(const AxisOrder& wanted) {
    if (wanted != order) stored = transpose(stored, detail::places_of(order, wanted));
    order = wanted;
    return stored;
  }
  Tensor plain() { return in_order(detail::plain_order(rank())); }

  /// These move no element unless they must.
  Value transposed(const Ints& permutation) const {
    return {stored, detail::places_of(permutation, order)};
  }
  Value reshaped(const Shape& shape);

  Tensor stored;
  AxisOrder order;
  /// It follows from the file's constants and from shapes, so reading it loses nothing.
  bool is_constant = false;
};

inline AxisOrder channels_last(int rank) {
  return detail::with_axis_at(detail::plain_order(rank), 1, rank - 1);
}

/// A filter is [out, in, spatial...] in a file, and [spatial..., in, out] in Spool.
inline AxisOrder filter_order(int rank) {
  return detail::with_axis_at(channels_last(rank), 0, rank - 1);
}

/// `dims` behind as many 1s as make up `rank`.
inline Ints padded_to_rank(const Ints& dims, int rank) {
  Ints padded;
  while (padded.size() + dims.size() < rank) padded.push_back(1);
  for (const int64_t dim : dims) padded.push_back(dim);
  return padded;
}

}  // namespace spool::importing
