// A window's geometry, settled before any inner loop: which pixels each result pixel reads.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "devices/kernels/window.h"

namespace spool::cpu {

/// For each target pixel, the source pixels that it gathers, in row-major order and without those
/// in the padding. A gradient gathers too, so no kernel needs a zero fill or a scatter. Pixels that
/// meet the borders and the strides alike are of one kind, and share a list of taps. A row's pixels
/// are visited in groups: `full_group` evenly spaced pixels of one kind, or else a single pixel.
class Stencil {
 public:
  /// Which of the window's two tensors is the target.
  enum class Target : uint8_t { output, input };

  struct Tap {
    int64_t offset;  ///< In source pixels, from the first that is read.
    int64_t number;  ///< Row-major in the whole window.
  };

  class Cursor;

  static constexpr int full_group = 4;

  /// Whether the tables stay small.
  static bool suits(const kernels::Window& window);
  /// Whether a plain sum of the taps also stays accurate.
  static bool suits_sums(const kernels::Window& window);

  Stencil(const kernels::Window& window, Target target);

  int64_t targets_per_sample() const { return targets_per_sample_; }
  int64_t sources_per_sample() const { return sources_per_sample_; }
  int64_t groups_per_sample() const {
    return std::ssize(axes_[0].positions) * std::ssize(axes_[1].positions) * std::ssize(groups_);
  }

  /// How many pixels apart a group's targets are, and their sources.
  int64_t target_spacing() const { return target_spacing_; }
  int64_t source_spacing() const { return source_spacing_; }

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
    bool is_full;
  };

  struct Axis {
    std::vector<Position> positions;
    std::vector<Kind> kinds;
    int64_t tap_step;
    int64_t source_step;
    int64_t sources;
    int64_t size;
  };

  static Axis plan_axis(const kernels::WindowAxis& axis, Target target);
  void group_columns();
  void list_taps(const std::array<Kind, 3>& kinds);

  std::array<Axis, 3> axes_;
  int64_t targets_per_sample_;
  int64_t sources_per_sample_;
  int64_t target_spacing_;
  int64_t source_spacing_;
  std::vector<Group> groups_;
  std::vector<Tap> taps_;
  /// Where in `taps_` each combination of kinds starts, and then where the last ends.
  std::vector<int64_t> starts_;
};

/// Walks the groups of a batch in order.
class Stencil::Cursor {
 public:
  Cursor(const Stencil& stencil, int64_t group) : stencil_(stencil) {
    const int64_t rows = group / std::ssize(stencil.groups_);
    row_ = rows % length(1);
    plane_ = rows / length(1) % length(0);
    sample_ = rows / length(1) / length(0);
    enter_row();
    group_ += group % std::ssize(stencil.groups_);
  }

  bool is_full() const { return group_->is_full; }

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
    if (group_++ != &stencil_.groups_.back()) return;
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
  int64_t length(int axis) const { return std::ssize(stencil_.axes_[axis].positions); }

  void enter_row() {
    const auto& [depth, height, width] = stencil_.axes_;
    const Position& plane = depth.positions[plane_];
    const Position& row = height.positions[row_];
    row_target_ = (plane_ * length(1) + row_) * length(2);
    row_source_ = (plane.first_source * height.sources + row.first_source) * width.sources;
    row_starts_ = stencil_.starts_.data() +
                  (plane.kind * height.kinds.size() + row.kind) * width.kinds.size();
    group_ = stencil_.groups_.data();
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
