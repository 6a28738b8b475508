#include "nn/optim/line_search.h"

#include <algorithm>
#include <cmath>
#include <optional>

namespace spool::detail {
namespace {

constexpr int most_probes = 25;
/// The share of the fall that the first slope promises, which a point must keep.
constexpr double least_fall = 1e-4;
/// The share of the first slope that may remain.
constexpr double most_slope = 0.9;

bool is_sound(const LinePoint& point) {
  return std::isfinite(point.loss) && std::isfinite(point.slope);
}

/// Where the cubic through `a` and `b` is least, within the bounds, or else their middle.
double cubic_minimum(const LinePoint& a, const LinePoint& b, double least, double most) {
  const double width = b.length - a.length;
  const double bend = a.slope + b.slope - 3 * (b.loss - a.loss) / width;
  const double root = std::copysign(std::sqrt(bend * bend - a.slope * b.slope), width);
  const double length = b.length - width * (b.slope + root - bend) / (b.slope - a.slope + 2 * root);
  return std::isnan(length) ? (least + most) / 2 : std::clamp(length, least, most);
}

/// The next length between two points. It may lie close to one of them, but not twice running.
double length_between(const LinePoint& low, const LinePoint& high, bool& was_close) {
  if (!is_sound(high)) return std::lerp(low.length, high.length, 0.25);
  const auto [least, most] = std::minmax(low.length, high.length);
  const double length = cubic_minimum(low, high, least, most);
  const double margin = 0.1 * (most - least);
  const double inside = std::clamp(length, least + margin, most - margin);
  was_close = !was_close && length != inside && length > least && length < most;
  return was_close ? length : inside;
}

}  // namespace

LinePoint search_line(const LinePoint& start, double length, double resolution,
                      FunctionRef<LinePoint(double length)> probe) {
  // Once there is a `high`, a good point lies between the two.
  LinePoint low = start;
  std::optional<LinePoint> high;
  bool was_close = false;
  for (int probes = 0; probes < most_probes; ++probes) {
    const LinePoint next = probe(length);
    if (!is_sound(next) || next.loss >= low.loss ||
        next.loss > start.loss + least_fall * length * start.slope) {
      high = next;
    } else {
      if (std::abs(next.slope) <= -most_slope * start.slope) return next;
      if (next.slope * (high ? high->length - low.length : 1) >= 0) high = low;
      if (!high)
        length = cubic_minimum(low, next, length + 0.01 * (length - low.length), 10 * length);
      low = next;
    }
    if (!high) continue;
    if (std::abs(high->length - low.length) <= resolution) break;
    length = length_between(low, *high, was_close);
  }
  return low;
}

}  // namespace spool::detail
