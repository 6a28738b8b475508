// Index arithmetic for products: spans, and the offsets that nested loops visit.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <utility>

#include "devices/kernels/divide_up.h"

namespace spool::cpu::product {

using kernels::divide_up;

constexpr int64_t round_up(int64_t value, int64_t unit) { return divide_up(value, unit) * unit; }

/// The size, in multiples of `unit`, that cuts `total` into `parts` or fewer nearly equal parts.
constexpr int64_t even_part(int64_t total, int64_t parts, int64_t unit = 1) {
  return round_up(divide_up(total, parts), unit);
}

/// Removes the last digit of `number` in this base. Tiny products would notice needless divisions.
constexpr int64_t take_digit(int64_t& number, int64_t base) {
  if (base == 1) return 0;
  if (number < base) return std::exchange(number, 0);
  return std::exchange(number, number / base) % base;
}

struct Span {
  int64_t first = 0;
  int64_t count = 0;

  int64_t end() const { return first + count; }
  bool operator==(const Span&) const = default;
};

/// Part `index` of [0, total) cut into parts of `size`.
inline Span part_of(int64_t total, int64_t size, int64_t index) {
  return {index * size, std::min(size, total - index * size)};
}

/// Which of the `count` positions from `first` on, `step` apart, lie in [0, extent).
inline Span inside(int64_t first, int64_t count, int64_t step, int64_t extent) {
  const int64_t begin = first < 0 ? std::min(count, divide_up(-first, step)) : 0;
  const bool ends_inside = first + (count - 1) * step < extent;
  const int64_t end = ends_inside ? count : divide_up(extent - first, step);
  return {begin, std::max<int64_t>(end - begin, 0)};
}

/// Numbers the points of up to five nested loops, and gives each an offset in memory. A matrix's
/// rows are a grid of one axis; an image's pixels, or a filter's taps and channels, are one of
/// four.
class Grid {
 public:
  struct Axis {
    int64_t extent = 1;
    int64_t step = 1;
  };

  /// Outermost first. Axes that continue one another merge.
  Grid(std::initializer_list<Axis> axes) {
    for (const Axis& axis : axes) {
      size_ *= axis.extent;
      if (axis.extent == 1) continue;
      if (rank_ > 0 && axes_[rank_ - 1].step == axis.extent * axis.step) {
        axes_[rank_ - 1] = {axes_[rank_ - 1].extent * axis.extent, axis.step};
      } else {
        axes_[rank_++] = axis;
      }
    }
    rank_ = std::max(rank_, 1);
  }

  int64_t size() const { return size_; }
  bool is_line() const { return rank_ == 1; }
  const std::array<Axis, 5>& axes() const { return axes_; }
  const Axis& inner() const { return axes_[rank_ - 1]; }

  /// Calls `body(run, offset)` for each stretch of `span` along the inner axis. `run` counts from
  /// the span's start, and `offset` is that of the run's first point.
  template <class Body>
  void for_each_run(Span span, const Body& body) const {
    std::array<int64_t, 5> position = {};
    int64_t rest = span.first;
    for (int axis = rank_ - 1; axis > 0 && rest > 0; --axis) {
      position[axis] = take_digit(rest, axes_[axis].extent);
    }
    position[0] = rest;
    for (int64_t done = 0; done < span.count;) {
      int64_t offset = 0;
      for (int axis = 0; axis < rank_; ++axis) offset += position[axis] * axes_[axis].step;
      const int64_t length = std::min(span.count - done, inner().extent - position[rank_ - 1]);
      body(Span{done, length}, offset);
      done += length;
      position[rank_ - 1] = 0;
      for (int axis = rank_ - 2; axis >= 0 && ++position[axis] == axes_[axis].extent; --axis) {
        position[axis] = 0;
      }
    }
  }

  void list_offsets(Span span, int64_t* offsets) const {
    const int64_t step = inner().step;
    for_each_run(span, [&](Span run, int64_t offset) {
      for (int64_t i = 0; i < run.count; ++i) offsets[run.first + i] = offset + i * step;
    });
  }

  int64_t offset(int64_t index) const {
    int64_t result = 0;
    list_offsets({index, 1}, &result);
    return result;
  }

 private:
  std::array<Axis, 5> axes_;
  int rank_ = 0;
  int64_t size_ = 1;
};

}  // namespace spool::cpu::product
