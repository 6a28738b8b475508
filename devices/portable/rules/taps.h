// Which inputs and outputs a sliding window connects, without visiting the padding.
#pragma once

#include "devices/kernels/window.h"

namespace spool::portable {

/// An element of a channels-last tensor.
struct WindowElement {
  int64_t image;
  std::array<int64_t, 3> position;
  int64_t channel;
};

/// `extent` is &WindowAxis::input or &WindowAxis::output.
template <int64_t kernels::WindowAxis::* extent>
SPOOL_HD WindowElement locate(const kernels::Window& window, int64_t channels, int64_t offset) {
  WindowElement at{offset / channels, {}, offset % channels};
  for (int axis = 2; axis >= 0; --axis) {
    const int64_t length = window.axes[axis].*extent;
    if (length == 1) continue;
    at.position[axis] = at.image % length;
    at.image /= length;
  }
  return at;
}

SPOOL_HD inline WindowElement locate_input(const kernels::Window& window, int64_t channels,
                                           int64_t offset) {
  return locate<&kernels::WindowAxis::input>(window, channels, offset);
}

SPOOL_HD inline WindowElement locate_output(const kernels::Window& window, int64_t channels,
                                            int64_t offset) {
  return locate<&kernels::WindowAxis::output>(window, channels, offset);
}

/// How many multiples of `step`, from 0 on, are below `limit`.
SPOOL_HD inline int64_t steps_below(int64_t limit, int64_t step) {
  if (limit <= 0) return 0;
  return step == 1 ? limit : (limit - 1) / step + 1;
}

/// Evenly spaced taps of one axis, each with the position that it connects to.
struct TapRun {
  int64_t count;
  int64_t first_tap;
  int64_t tap_step;
  int64_t first_position;
  int64_t position_step;

  SPOOL_HD int64_t tap(int64_t i) const { return first_tap + i * tap_step; }
  SPOOL_HD int64_t position(int64_t i) const { return first_position + i * position_step; }
};

/// The inputs that an output reads, in ascending order.
SPOOL_HD inline TapRun inputs_of(const kernels::WindowAxis& axis, int64_t output) {
  const int64_t start = axis.source(output, 0);
  const int64_t first = steps_below(-start, axis.dilation);
  const int64_t in_reach = steps_below(axis.input - start, axis.dilation);
  const int64_t end = in_reach < axis.size ? in_reach : axis.size;
  return {end > first ? end - first : 0, first, 1, axis.source(output, first), axis.dilation};
}

/// The outputs that read an input, in ascending order.
SPOOL_HD inline TapRun outputs_of(const kernels::WindowAxis& axis, int64_t input) {
  const int64_t padded = input + axis.pad_before;
  const int64_t started = steps_below(padded + 1, axis.stride);
  const int64_t end = started < axis.output ? started : axis.output;
  int64_t first = steps_below(padded + 1 - axis.span(), axis.stride);
  if (axis.dilation == 1) {
    return {end > first ? end - first : 0, padded - first * axis.stride, -axis.stride, first, 1};
  }
  // Only every `period`th window over the input has a tap on it.
  int64_t divisor = axis.dilation;
  for (int64_t rest = axis.stride; rest != 0;) {
    const int64_t next = divisor % rest;
    divisor = rest;
    rest = next;
  }
  if (padded % divisor != 0) return {};
  while (first < end && (padded - first * axis.stride) % axis.dilation != 0) ++first;
  const int64_t period = axis.dilation / divisor;
  return {steps_below(end - first, period), (padded - first * axis.stride) / axis.dilation,
          -axis.stride / divisor, first, period};
}

/// One end of a connection: the tap's row-major number, and the pixel at the other end.
struct Link {
  int64_t tap;
  int64_t pixel;  ///< Counted over the whole batch.
  std::array<int64_t, 3> position;
};

template <int64_t kernels::WindowAxis::* extent, class Visit>
SPOOL_HD void for_each_link(const kernels::Window& window, int64_t image, const TapRun& depth,
                            const TapRun& height, const TapRun& width, const Visit& visit) {
  const auto& axes = window.axes;
  for (int64_t d = 0; d < depth.count; ++d) {
    const int64_t plane = image * axes[0].*extent + depth.position(d);
    for (int64_t h = 0; h < height.count; ++h) {
      const int64_t row = (plane * axes[1].*extent + height.position(h)) * axes[2].*extent;
      const int64_t row_tap = (depth.tap(d) * axes[1].size + height.tap(h)) * axes[2].size;
      for (int64_t w = 0; w < width.count; ++w) {
        visit(Link{row_tap + width.tap(w),
                   row + width.position(w),
                   {depth.position(d), height.position(h), width.position(w)}});
      }
    }
  }
}

/// Visits the input pixels in an output's window, in row-major order.
template <class Visit>
SPOOL_HD void for_each_input_of(const kernels::Window& window, const WindowElement& output,
                                const Visit& visit) {
  for_each_link<&kernels::WindowAxis::input>(window, output.image,
                                             inputs_of(window.axes[0], output.position[0]),
                                             inputs_of(window.axes[1], output.position[1]),
                                             inputs_of(window.axes[2], output.position[2]), visit);
}

/// Visits the output pixels whose windows hold an input, in row-major order.
template <class Visit>
SPOOL_HD void for_each_output_of(const kernels::Window& window, const WindowElement& input,
                                 const Visit& visit) {
  for_each_link<&kernels::WindowAxis::output>(window, input.image,
                                              outputs_of(window.axes[0], input.position[0]),
                                              outputs_of(window.axes[1], input.position[1]),
                                              outputs_of(window.axes[2], input.position[2]), visit);
}

}  // namespace spool::portable
