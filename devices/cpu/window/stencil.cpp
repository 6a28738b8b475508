#include "devices/cpu/window/stencil.h"

#include <algorithm>
#include <numeric>

namespace spool::cpu {

namespace {

constexpr int64_t most_summed_taps = 1024;

}  // namespace

bool Stencil::suits(const kernels::Window& window) {
  constexpr int64_t longest_axis = int64_t{1} << 24;
  constexpr int64_t most_taps = int64_t{1} << 20;
  int64_t taps = 1;
  bool is_unpadded = true;
  for (const kernels::WindowAxis& axis : window.axes) {
    const int64_t longest =
        std::max({axis.input, axis.output, axis.size, axis.stride, axis.dilation});
    if (longest > longest_axis) return false;
    taps *= axis.size;
    if (taps > most_taps) return false;
    is_unpadded &= axis.pad_before == 0 && axis.pad_after == 0;
  }
  // Each distance from a padded border has a list of taps to itself.
  return is_unpadded || taps <= most_summed_taps;
}

bool Stencil::suits_sums(const kernels::Window& window) {
  return suits(window) && window.taps() <= most_summed_taps;
}

Stencil::Stencil(const kernels::Window& window, Target target, GroupSize largest)
    : axes_{plan_axis(window.axes[0], target), plan_axis(window.axes[1], target),
            plan_axis(window.axes[2], target)},
      targets_per_sample_(target == Target::output ? window.output_pixels()
                                                   : window.input_pixels()),
      sources_per_sample_(target == Target::output ? window.input_pixels()
                                                   : window.output_pixels()),
      starts_{0} {
  group_positions(axes_[0], 1);
  group_positions(axes_[1], largest.rows);
  group_positions(axes_[2], largest.columns);
  for (const Kind& plane : axes_[0].kinds) {
    for (const Kind& row : axes_[1].kinds) {
      for (const Kind& column : axes_[2].kinds) list_taps({plane, row, column});
    }
  }
}

Stencil::Axis Stencil::plan_axis(const kernels::WindowAxis& axis, Target target) {
  const bool forward = target == Target::output;
  const int64_t common = std::gcd(axis.stride, axis.dilation);
  Axis plan{.positions = std::vector<Position>(forward ? axis.output : axis.input),
            .kinds = {},
            .groups = {},
            .target_spacing = forward ? 1 : axis.stride,
            .source_spacing = forward ? axis.stride : 1,
            .tap_step = forward ? 1 : -axis.stride / common,
            .source_step = forward ? axis.dilation : axis.dilation / common,
            .sources = forward ? axis.input : axis.output,
            .size = axis.size};

  std::vector<Kind> met(plan.positions.size());
  for (int64_t output = 0; output < axis.output; ++output) {
    for (int64_t tap = 0; tap < axis.size; ++tap) {
      const int64_t input = axis.source(output, tap);
      if (input < 0 || input >= axis.input) continue;
      const int64_t place = forward ? output : input;
      if (met[place].count++ > 0) continue;
      met[place].first_tap = tap;
      plan.positions[place].first_source = forward ? input : output;
    }
  }
  for (size_t place = 0; place < met.size(); ++place) {
    const auto known = std::ranges::find(plan.kinds, met[place]);
    plan.positions[place].kind = known - plan.kinds.begin();
    if (known == plan.kinds.end()) plan.kinds.push_back(met[place]);
  }
  return plan;
}

void Stencil::group_positions(Axis& axis, int64_t longest) {
  const std::vector<Position>& positions = axis.positions;
  std::vector<bool> taken(positions.size());
  for (int64_t first = 0; first < std::ssize(positions); ++first) {
    if (taken[first]) continue;
    int64_t count = 1;
    for (int64_t next = first + axis.target_spacing;
         count < longest && next < std::ssize(positions) &&
         positions[next].kind == positions[first].kind;
         next += axis.target_spacing) {
      ++count;
    }
    if (longest == full_group && count < longest) count = 1;
    for (int64_t i = 0; i < count; ++i) taken[first + i * axis.target_spacing] = true;
    axis.groups.push_back({first, positions[first], count});
  }
}

void Stencil::list_taps(const std::array<Kind, 3>& kinds) {
  const auto extend = [&](const Tap& outer, int axis, int64_t step) {
    const Axis& plan = axes_[axis];
    return Tap{outer.offset * plan.sources + step * plan.source_step,
               outer.number * plan.size + kinds[axis].first_tap + step * plan.tap_step};
  };
  for (int64_t d = 0; d < kinds[0].count; ++d) {
    for (int64_t h = 0; h < kinds[1].count; ++h) {
      const Tap row = extend(extend({0, 0}, 0, d), 1, h);
      for (int64_t w = 0; w < kinds[2].count; ++w) taps_.push_back(extend(row, 2, w));
    }
  }
  starts_.push_back(std::ssize(taps_));
}

}  // namespace spool::cpu
