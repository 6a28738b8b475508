// ONNX is channels-first and Spool's kernels are channels-last. So both import and export let a
// value lie in any order of its axes, and move its elements only for an op that needs another.
#pragma once

#include <spool/shape.h>

namespace spool::detail {

/// Axis i of what is stored is the value's axis `order[i]`.
using AxisOrder = Ints;

AxisOrder plain_order(int rank);
/// `order` with the value's `axis` stored at `place`.
AxisOrder with_axis_at(const AxisOrder& order, int64_t axis, int place);
/// The order that is left when the value loses `axes`.
AxisOrder without_axes(const AxisOrder& order, const Ints& axes);

/// Where each of the value's `axes` is stored.
Ints places_of(const AxisOrder& order, const Ints& axes);
inline int64_t place_of(const AxisOrder& order, int64_t axis) { return places_of(order, axis)[0]; }

/// A list with an entry for each axis of the value, in the stored order.
template <class List>
List as_stored(const List& each_axis, const AxisOrder& order) {
  List stored;
  for (const int64_t axis : order) stored.push_back(each_axis[axis]);
  return stored;
}

/// Whether the elements lie alike in both orders, which differ only in axes of extent 1.
bool lie_alike(const Ints& dims, const AxisOrder& a, const AxisOrder& b);

struct ReshapeOrders {
  AxisOrder before;
  AxisOrder after;
};

/// Orders in which a reshape moves no element, as near to `order` as may be.
ReshapeOrders orders_for_reshape(const Shape& from, const AxisOrder& order, const Shape& to);

}  // namespace spool::detail
