// A window's geometry, settled before any inner loop: which pixels each result pixel reads.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "devices/kernels/window.h"

namespace spool::cpu {

/// For each target pixel, the source pixels that it gathers, in row-major order and without those
/// in the padding. A gradient gathers too, so no kernel needs a zero fill or a scatter. Pixels that
/// meet the borders and the strides alike are of one kind, and share a list of taps. Pixels are
/// visited in groups, each a grid of evenly spaced pixels of one kind.
class Stencil {
 public:
  /// Which of the window's two tensors is the target.
  enum class Target : uint8_t { output, input };

  struct Tap {
    int64_t offset;  ///< In source pixels, from the first that is read.
    int64_t number;  ///< Row-major in the whole window.
  };

  /// The most that a group may have. Several rows suit only tensors that are in cache. A limit of
  /// `full_group` gives groups of exactly that, or else of one.
  struct GroupSize {
    int64_t rows;
    int64_t columns;
  };

  class Cursor;

  /// How many of a group's pixels may be worked on at once.
  static constexpr int full_group = 4;

  /// Whether the tables stay small.
  static bool suits(const kernels::Window& window);
  /// Whether a plain sum of the taps also stays accurate.
  static bool suits_sums(const kernels::Window& window);

  Stencil(const kernels::Window& window, Target target, GroupSize largest);

  int64_t targets_per_sample() const { return targets_per_sample_; }
  int64_t sources_per_sample() const { return sources_per_sample_; }
  int64_t groups_per_sample() const {
    return std::ssize(axes_[0].groups) * std::ssize(axes_[1].groups) * std::ssize(axes_[2].groups);
  }

  /// How many pixels apart a group's targets are along a row, and their sources.
  int64_t target_spacing() const { return axes_[2].target_spacing; }
  int64_t source_spacing() const { return axes_[2].source_spacing; }
  /// The same from one of its rows to the next.
  int64_t target_row_spacing() const {
    return axes_[1].target_spacing * std::ssize(axes_[2].positions);
  }
  int64_t source_row_spacing() const { return axes_[1].source_spacing * axes_[2].sources; }

 private:
  struct Position {
    int64_t first_source;
    int64_t kind;
  };

  /// The taps that are in range along one axis always form a progression.
  struct Kind {
    int64_t first_tap = 0;
    int64_t count = 0;

    bool operator==(const Kind&) const = default;
  };

  struct Group {
    int64_t first_target;
    Position position;
    int64_t count;
  };

  struct Axis {
    std::vector<Position> positions;
    std::vector<Kind> kinds;
    std::vector<Group> groups;
    int64_t target_spacing;
    int64_t source_spacing;
    int64_t tap_step;
    int64_t source_step;
    int64_t sources;
    int64_t size;
  };

  static Axis plan_axis(const kernels::WindowAxis& axis, Target target);
  static void group_positions(Axis& axis, int64_t longest);
  void list_taps(const std::array<Kind, 3>& kinds);

  std::array<Axis, 3> axes_;
  int64_t targets_per_sample_;
  int64_t sources_per_sample_;
  std::vector<Tap> taps_;
  /// Where in `taps_` each combination of kinds starts, and then where the last ends.
  std::vector<int64_t> starts_;
};

/// Walks the groups of a batch in order.
class Stencil::Cursor {
 public:
  Cursor(const Stencil& stencil, int64_t group) : stencil_(stencil) {
    const int64_t rows = group / length(2);
    row_ = rows % length(1);
    plane_ = rows / length(1) % length(0);
    sample_ = rows / length(1) / length(0);
    enter_row();
    group_ += group % length(2);
  }

  bool is_full() const { return group_->count == full_group; }
  int64_t rows() const { return stencil_.axes_[1].groups[row_].count; }
  int64_t columns() const { return group_->count; }

  /// The group's first target pixel, and the first source pixel that it reads.
  int64_t target_in_sample() const { return row_target_ + group_->first_target; }
  int64_t source_in_sample() const { return row_source_ + group_->position.first_source; }
  /// The same, counted from the start of the batch.
  int64_t target() const { return sample_ * stencil_.targets_per_sample_ + target_in_sample(); }
  int64_t source() const { return sample_ * stencil_.sources_per_sample_ + source_in_sample(); }

  std::span<const Tap> taps() const {
    const Tap* taps = stencil_.taps_.data();
    const int64_t* starts = row_starts_ + group_->position.kind;
    return {taps + starts[0], taps + starts[1]};
  }

  void advance() {
    if (group_++ != &stencil_.axes_[2].groups.back()) return;
    if (++row_ == length(1)) {
      row_ = 0;
      if (++plane_ == length(0)) {
        plane_ = 0;
        ++sample_;
      }
    }
    enter_row();
  }

 private:
  int64_t length(int axis) const { return std::ssize(stencil_.axes_[axis].groups); }

  void enter_row() {
    const auto& [depth, height, width] = stencil_.axes_;
    const Position& plane = depth.positions[plane_];
    const Position& row = height.groups[row_].position;
    row_target_ = (plane_ * std::ssize(height.positions) + height.groups[row_].first_target) *
                  std::ssize(width.positions);
    row_source_ = (plane.first_source * height.sources + row.first_source) * width.sources;
    row_starts_ = stencil_.starts_.data() +
                  (plane.kind * height.kinds.size() + row.kind) * width.kinds.size();
    group_ = width.groups.data();
  }

  const Stencil& stencil_;
  int64_t sample_ = 0;
  int64_t plane_ = 0;
  int64_t row_ = 0;
  int64_t row_target_ = 0;
  int64_t row_source_ = 0;
  const int64_t* row_starts_ = nullptr;
  const Group* group_ = nullptr;
};

}  // namespace spool::cpu
