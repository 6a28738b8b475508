// Cuts a tensor of [outer, channels, inner] into patches whose columns each belong to one channel.
#pragma once

#include <algorithm>
#include <numeric>

#include "devices/cpu/reduce/reduction_routines.h"
#include "devices/cpu/simd/traffic.h"

namespace spool::cpu {

/// The channels form groups, and each group's elements form pieces, by the shape alone.
///
/// With the channels last, a patch's row holds as many pixels as make it whole vectors, so that 3
/// or 8 channels waste no lanes. Otherwise a group is one channel, which fills every column.
class ChannelPatches {
 public:
  /// `is_banded` keeps each row to one pixel.
  ChannelPatches(const kernels::AxisExtents& extents, bool is_banded) : extents_(extents) {
    if (extents.inner > 1) {
      width_ =
          std::min(least_width, kernels::divide_up(extents.inner, widest_vector) * widest_vector);
      piece_outer_ =
          std::max<int64_t>(1, rows_per_patch / kernels::divide_up(extents.inner, width_));
      inner_pieces_ = kernels::divide_up(extents.inner, rows_per_patch * width_);
    } else {
      group_ = std::min(extents.length, widest_patch);
      const int64_t whole_vectors = std::lcm(group_, widest_vector);
      const int64_t unit = whole_vectors <= widest_patch ? whole_vectors : group_;
      width_ = is_banded ? group_ : kernels::divide_up(least_width, unit) * unit;
      // Rows come in fours, and a wide patch has enough of them to be worth its columns' set-up.
      const int64_t rows = std::max<int64_t>(
          rows_per_patch * least_width / std::max(width_, least_width) / 4 * 4, 64);
      piece_outer_ = rows * (width_ / group_);
    }
  }

  int64_t groups() const { return kernels::divide_up(extents_.length, group_); }
  int64_t pieces() const {
    return kernels::divide_up(extents_.outer, piece_outer_) * inner_pieces_;
  }
  int64_t elements_per_patch() const { return extents_.count() / (groups() * pieces()); }

  /// Column j of a group's patches belongs to channel first_channel + j % channels.
  int64_t first_channel(int64_t group) const { return group * group_; }
  int64_t channels(int64_t group) const {
    return std::min(group_, extents_.length - first_channel(group));
  }

  Patch patch(int64_t group, int64_t piece) const {
    const int64_t outer = piece / inner_pieces_ * piece_outer_;
    const int64_t runs = std::min(piece_outer_, extents_.outer - outer);
    const int64_t stride = extents_.length * extents_.inner;
    const int64_t offset = outer * stride + first_channel(group) * extents_.inner;
    if (extents_.inner > 1) {
      const int64_t longest = rows_per_patch * width_;
      const int64_t start = piece % inner_pieces_ * longest;
      return {offset + start, runs, stride, std::min(longest, extents_.inner - start), width_};
    }
    if (group_ == extents_.length) return {offset, 1, 0, runs * stride, width_};
    return {offset, runs, stride, channels(group), channels(group)};
  }

 private:
  /// Enough columns that adding to their sums never waits for the row before.
  static constexpr int64_t least_width = 64;
  /// Few enough that a column's plain sum stays accurate.
  static constexpr int64_t rows_per_patch = 256;

  kernels::AxisExtents extents_;
  int64_t group_ = 1;
  int64_t width_;
  int64_t piece_outer_;
  int64_t inner_pieces_ = 1;
};

}  // namespace spool::cpu
