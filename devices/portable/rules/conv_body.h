// One element of a convolution or of either gradient, by the exact rules.
#pragma once

#include "devices/kernels/conv.h"
#include "devices/kernels/element_functions.h"
#include "devices/portable/rules/taps.h"

namespace spool::portable {

/// The outputs at which one tap is inside the input.
SPOOL_HD inline TapRun outputs_using(const kernels::WindowAxis& axis, int64_t tap) {
  const int64_t start = axis.source(0, tap);
  const int64_t first = steps_below(-start, axis.stride);
  const int64_t in_reach = steps_below(axis.input - start, axis.stride);
  const int64_t end = in_reach < axis.output ? in_reach : axis.output;
  return {end > first ? end - first : 0, tap, 0, first, 1};
}

/// Each pass's sum stops at a NaN, so that repairing a run that has diverged takes little time.
template <class T>
struct ConvBody {
  kernels::Conv kernel;
  const T* addend;
  bool repairs;
  int64_t group_inputs = kernel.in_channels / kernel.groups;
  int64_t group_outputs = kernel.out_channels / kernel.groups;

  SPOOL_HD void operator()(int64_t i) const {
    T& result = static_cast<T*>(kernel.result)[i];
    if (repairs && std::isfinite(result)) return;
    T sum = kernel.pass == kernels::ConvPass::forward      ? forward(i)
            : kernel.pass == kernels::ConvPass::input_grad ? input_grad(i)
                                                           : filter_grad(i);
    if (addend) sum += addend[i];
    if (kernel.relu && sum > static_cast<T>(kernel.ceiling)) sum = static_cast<T>(kernel.ceiling);
    result = kernel.relu && sum < 0 ? T{0} : sum;
  }

  SPOOL_HD T forward(int64_t i) const {
    const int64_t outputs = kernel.out_channels;
    const WindowElement at = locate_output(kernel.window, outputs, i);
    const T* const x = static_cast<const T*>(kernel.a) + at.channel / group_outputs * group_inputs;
    const T* const filter = static_cast<const T*>(kernel.b) + at.channel;
    double total = 0;
    for_each_input_of(kernel.window, at, [&](const Link& link) {
      const T* const pixel = x + link.pixel * kernel.in_channels;
      const T* const weights = filter + link.tap * group_inputs * outputs;
      for (int64_t c = 0; c < group_inputs && !std::isnan(total); ++c) {
        total += kernels::product_term(pixel[c], weights[c * outputs], kernel.masked);
      }
    });
    const T y = static_cast<T>(total);
    return kernel.bias ? y + static_cast<const T*>(kernel.bias)[at.channel] : y;
  }

  SPOOL_HD T input_grad(int64_t i) const {
    const int64_t outputs = kernel.out_channels;
    const WindowElement at = locate_input(kernel.window, kernel.in_channels, i);
    const int64_t first_output = at.channel / group_inputs * group_outputs;
    const T* const dy = static_cast<const T*>(kernel.a) + first_output;
    const T* const filter =
        static_cast<const T*>(kernel.b) + at.channel % group_inputs * outputs + first_output;
    double total = 0;
    for_each_output_of(kernel.window, at, [&](const Link& link) {
      const T* const pixel = dy + link.pixel * outputs;
      const T* const weights = filter + link.tap * group_inputs * outputs;
      for (int64_t c = 0; c < group_outputs && !std::isnan(total); ++c) {
        total += kernels::product_term(pixel[c], weights[c], kernel.masked);
      }
    });
    return static_cast<T>(total);
  }

  SPOOL_HD T filter_grad(int64_t i) const {
    const auto& axes = kernel.window.axes;
    const int64_t output = i % kernel.out_channels;
    const int64_t row = i / kernel.out_channels;
    const int64_t tap = row / group_inputs;
    const T* const x = static_cast<const T*>(kernel.a) + output / group_outputs * group_inputs +
                       row % group_inputs;
    const T* const dy = static_cast<const T*>(kernel.b) + output;
    const std::array<TapRun, 3> runs = {outputs_using(axes[0], tap / axes[2].size / axes[1].size),
                                        outputs_using(axes[1], tap / axes[2].size % axes[1].size),
                                        outputs_using(axes[2], tap % axes[2].size)};
    if (runs[2].count == 0) return 0;
    const int64_t lines = kernel.window.batch * runs[0].count * runs[1].count;
    double total = 0;
    for (int64_t line = 0; line < lines && !std::isnan(total); ++line) {
      const int64_t plane = line / runs[1].count;
      const std::array<int64_t, 3> steps = {plane % runs[0].count, line % runs[1].count, 0};
      int64_t x_pixel = plane / runs[0].count;
      int64_t dy_pixel = x_pixel;
      for (int a = 0; a < 3; ++a) {
        const int64_t position = runs[a].position(steps[a]);
        x_pixel = x_pixel * axes[a].input + axes[a].source(position, runs[a].first_tap);
        dy_pixel = dy_pixel * axes[a].output + position;
      }
      for (int64_t step = 0; step < runs[2].count; ++step) {
        total += kernels::product_term(x[(x_pixel + step * axes[2].stride) * kernel.in_channels],
                                       dy[(dy_pixel + step) * kernel.out_channels], kernel.masked);
      }
    }
    return static_cast<T>(total);
  }
};

}  // namespace spool::portable
