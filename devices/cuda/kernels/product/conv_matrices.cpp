#include "devices/cuda/kernels/product/conv_matrices.h"

#include <algorithm>
#include <numeric>

namespace spool::cuda {
namespace {

using kernels::ConvPass;
using kernels::WindowAxis;

/// `count` positions, from `first` and `step` apart.
struct Series {
  int64_t count;
  int64_t first = 0;
  int64_t step = 1;
};

/// Along one axis, some pixels and the taps that they sum. The `i`th pixel's `t`th tap reads the
/// source at `origin + i * per_pixel + t * per_tap`.
struct Gathering {
  Series pixels;
  Series taps;
  int64_t source_length;
  int64_t origin;
  int64_t per_pixel;
  int64_t per_tap;
};

Gathering from_input(const WindowAxis& axis) {
  return {{axis.output}, {axis.size}, axis.input, -axis.pad_before, axis.stride, axis.dilation};
}

/// The inputs that lie a whole number of strides after `phase` meet the same taps.
Gathering from_output(const WindowAxis& axis, int64_t phase) {
  const int64_t shared = std::gcd(axis.stride, axis.dilation);
  const auto reach = [&](int64_t tap) { return phase + axis.pad_before - tap * axis.dilation; };
  Series taps{0, 0, axis.stride / shared};
  while (taps.first < axis.size && reach(taps.first) % axis.stride != 0) ++taps.first;
  taps.count = divide_up(axis.size - taps.first, taps.step);
  return {{divide_up(axis.input - phase, axis.stride), phase, axis.stride},
          taps,
          axis.output,
          reach(taps.first) / axis.stride,
          1,
          -axis.dilation / shared};
}

int32_t narrow(int64_t value) { return static_cast<int32_t>(value); }

Ruler<int32_t> evenly(int64_t count, int64_t step) {
  return {narrow(count), {}, {}, 0, {narrow(step)}};
}

/// The forward pass is [pixels, taps and channels] of x times the filter. The input's gradient is
/// the same with dy for x, and the filter's is x's matrix, transposed, times dy.
ConvMatrices matrices_of(const kernels::Conv& kernel, const Gathering& down,
                         const Gathering& across) {
  const int64_t inputs = kernel.in_channels;
  const int64_t outputs = kernel.out_channels;
  const int64_t channels = kernel.pass == ConvPass::input_grad ? outputs : inputs;
  const auto place = [&](int64_t row, int64_t column, int64_t offset = 0) {
    return PaddedPlace{narrow((row * across.source_length + column) * channels + offset),
                       narrow(row), narrow(column)};
  };
  const Ruler<PaddedPlace> pixels{
      narrow(kernel.window.batch * down.pixels.count * across.pixels.count),
      Divisor(down.pixels.count),
      Divisor(across.pixels.count),
      place(down.origin, across.origin),
      {place(0, 0, down.source_length * across.source_length * channels), place(down.per_pixel, 0),
       place(0, across.per_pixel)}};
  const Ruler<PaddedPlace> taps{narrow(down.taps.count * across.taps.count * channels),
                                Divisor(std::max<int64_t>(across.taps.count, 1)),
                                Divisor(channels),
                                {},
                                {place(down.per_tap, 0), place(0, across.per_tap), place(0, 0, 1)}};

  GatheredMatrix left{static_cast<const float*>(kernel.a), pixels, taps,
                      static_cast<uint32_t>(down.source_length),
                      static_cast<uint32_t>(across.source_length)};
  if (kernel.pass == ConvPass::filter_grad) std::swap(left.index, left.term);
  const auto* const data = static_cast<const float*>(kernel.b);
  if (kernel.pass != ConvPass::input_grad) {
    return {left,
            {data, evenly(outputs, 1), evenly(left.term.count, outputs)},
            evenly(left.index.count, outputs)};
  }

  const auto& axes = kernel.window.axes;
  const auto weight = [&](int64_t row, int64_t column) {
    return narrow((row * axes[2].size + column) * (inputs / kernel.groups) * outputs);
  };
  const auto dx = [&](int64_t row, int64_t column) {
    return narrow((row * axes[2].input + column) * inputs);
  };
  return {left,
          {data,
           evenly(inputs, outputs),
           {taps.count,
            taps.middle,
            taps.inner,
            weight(down.taps.first, across.taps.first),
            {weight(down.taps.step, 0), weight(0, across.taps.step), 1}}},
          {pixels.count,
           pixels.middle,
           pixels.inner,
           dx(down.pixels.first, across.pixels.first),
           {dx(axes[1].input, 0), dx(down.pixels.step, 0), dx(0, across.pixels.step)}}};
}

}  // namespace

bool suits_matrices(const kernels::Conv& kernel) {
  const auto& [depth, down, across] = kernel.window.axes;
  // No offset or coordinate, even in the padding, may come near overflowing.
  auto reach =
      static_cast<double>(kernel.window.batch) * std::max(kernel.in_channels, kernel.out_channels);
  for (const WindowAxis& axis : {down, across}) {
    reach *= std::max<double>(axis.input, static_cast<double>(axis.output) * axis.stride) +
             std::abs(axis.pad_before) + axis.span() + axis.dilation;
  }
  constexpr int64_t most_phases = 16;
  return depth == WindowAxis{} && reach < far_outside &&
         kernels::ConvCounts(kernel).filter < far_outside &&
         (kernel.pass != ConvPass::input_grad || down.stride * across.stride <= most_phases);
}

void for_each_product(const kernels::Conv& kernel,
                      detail::FunctionRef<void(const ConvMatrices&)> use) {
  const auto& [depth, down, across] = kernel.window.axes;
  if (kernel.pass != ConvPass::input_grad) {
    use(matrices_of(kernel, from_input(down), from_input(across)));
    return;
  }
  for (int64_t row = 0; row < std::min(down.stride, down.input); ++row) {
    for (int64_t column = 0; column < std::min(across.stride, across.input); ++column) {
      use(matrices_of(kernel, from_output(down, row), from_output(across, column)));
    }
  }
}

}  // namespace spool::cuda
