#include "onnx/shared/axis_order.h"

#include <algorithm>
#include <map>

namespace spool::detail {

AxisOrder plain_order(int rank) {
  AxisOrder order;
  for (int axis = 0; axis < rank; ++axis) order.push_back(axis);
  return order;
}

AxisOrder with_axis_at(const AxisOrder& order, int64_t axis, int place) {
  AxisOrder moved;
  for (const int64_t other : order) {
    if (moved.size() == place) moved.push_back(axis);
    if (other != axis) moved.push_back(other);
  }
  if (moved.size() < order.size()) moved.push_back(axis);
  return moved;
}

AxisOrder without_axes(const AxisOrder& order, const Ints& axes) {
  AxisOrder left;
  for (const int64_t axis : order) {
    if (std::ranges::count(axes, axis) > 0) continue;
    left.push_back(axis - std::ranges::count_if(axes, [&](int64_t lost) { return lost < axis; }));
  }
  return left;
}

Ints places_of(const AxisOrder& order, const Ints& axes) {
  Ints places;
  for (const int64_t axis : axes) places.push_back(std::ranges::find(order, axis) - order.begin());
  return places;
}

bool lie_alike(const Ints& dims, const AxisOrder& a, const AxisOrder& b) {
  const auto long_axes = [&](const AxisOrder& order) {
    Ints axes;
    for (const int64_t axis : order) {
      if (dims[axis] != 1) axes.push_back(axis);
    }
    return axes;
  };
  return long_axes(a) == long_axes(b);
}

// A reshape turns runs of axes into runs of axes with as many elements. Each run must be stored
// together, but the runs may lie in any order.
ReshapeOrders orders_for_reshape(const Shape& from, const AxisOrder& order, const Shape& to) {
  if (from.numel() <= 1 || lie_alike(from, order, plain_order(from.rank()))) {
    return {plain_order(from.rank()), plain_order(to.rank())};
  }
  std::map<int64_t, ReshapeOrders> runs_by_place;
  for (int i = 0, j = 0; i < from.rank();) {
    ReshapeOrders run;
    int64_t place = -1;
    int64_t taken = 1;
    int64_t given = 1;
    while (taken == 1 || taken != given || (i < from.rank() && from[i] == 1)) {
      if (i < from.rank() && (taken <= given || from[i] == 1)) {
        // A run that begins the stored tensor stays there, and any other ends where it did.
        if (from[i] != 1 && place != 0)
          place = order[0] == i ? 0 : std::max(place, place_of(order, i));
        run.before.push_back(i);
        taken *= from[i++];
      } else {
        run.after.push_back(j);
        given *= to[j++];
      }
    }
    while (j < to.rank() && to[j] == 1) run.after.push_back(j++);
    runs_by_place[place] = run;
  }
  ReshapeOrders orders;
  for (const auto& [place, run] : runs_by_place) {
    for (const int64_t axis : run.before) orders.before.push_back(axis);
    for (const int64_t axis : run.after) orders.after.push_back(axis);
  }
  return orders;
}

}  // namespace spool::detail
