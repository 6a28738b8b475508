#include "devices/cpu/conv/direct.h"

#include <cmath>
#include <numeric>
#include <vector>

#include "devices/cpu/conv/padded.h"
#include "devices/cpu/gemm/contraction.h"

namespace spool::cpu::product {
namespace {

/// False also for values so large that their squares overflow.
template <class T>
bool looks_finite(const T* values, int64_t count) {
  T squares = 0;
  tile_kernels<T>()->dot_rows(values, 1, 0, count, values, &squares);
  return std::isfinite(squares);
}

/// Some of an axis's pixels, with some of its taps.
struct Stretch {
  Span pixels;
  Span taps;
};

/// Cuts [0, count) wherever `reach(i)` changes, and calls `body(part, its reach)`.
template <class Reach, class Body>
void for_each_even_reach(int64_t count, const Reach& reach, const Body& body) {
  for (int64_t first = 0, end = 0; first < count; first = end) {
    const Span reached = reach(first);
    while (end < count && reach(end) == reached) ++end;
    body(Span{first, end - first}, reached.count > 0 ? reached : Span{});
  }
}

template <class Part, class Body>
void for_each_box(const std::array<std::vector<Part>, 3>& parts, const Body& body) {
  for (const Part& z : parts[0]) {
    for (const Part& y : parts[1]) {
      for (const Part& x : parts[2]) body(std::array{z, y, x});
    }
  }
}

/// y = patches * filter, and dfilter = transposed patches * dy, for a box of outputs and taps.
/// Element (pixel, tap and channel) of x's patches lies at the sum of two offsets.
template <class T>
void multiply_patches(const kernels::Conv& conv, const PaddedImages<T>& x,
                      const std::array<Stretch, 3>& box) {
  const int64_t inputs = conv.in_channels / conv.groups;
  const int64_t columns = conv.out_channels / conv.groups;
  const T* corner = x.origin();
  std::array<Grid::Axis, 3> x_pixels, x_taps, y_pixels, filter_taps;
  int64_t y_start = 0;
  int64_t y_step = conv.out_channels;
  int64_t filter_start = 0;
  int64_t filter_step = inputs * conv.out_channels;
  for (int i = 2; i >= 0; --i) {
    const kernels::WindowAxis& axis = conv.window.axes[i];
    const auto& [pixels, taps] = box[i];
    corner += axis.source(pixels.first, taps.first) * x.step(i);
    x_pixels[i] = {pixels.count, axis.stride * x.step(i)};
    x_taps[i] = {taps.count, axis.dilation * x.step(i)};
    y_start += pixels.first * y_step;
    y_pixels[i] = {pixels.count, y_step};
    filter_start += taps.first * filter_step;
    filter_taps[i] = {taps.count, filter_step};
    y_step *= axis.output;
    filter_step *= axis.size;
  }
  const int64_t batch = conv.window.batch;
  const Grid pixels = {{batch, x.image_step()}, x_pixels[0], x_pixels[1], x_pixels[2]};
  const Grid taps = {x_taps[0], x_taps[1], x_taps[2], {inputs, 1}};
  const Grid y = {{batch, y_step}, y_pixels[0], y_pixels[1], y_pixels[2]};
  const Grid filter = {filter_taps[0], filter_taps[1], filter_taps[2], {inputs, conv.out_channels}};
  const bool is_forward = conv.pass == kernels::ConvPass::forward;
  contract<T>({.count = conv.groups,
               .columns = columns,
               .left = {corner, is_forward ? pixels : taps, is_forward ? taps : pixels, inputs},
               .right = {static_cast<const T*>(conv.b) + (is_forward ? filter_start : y_start),
                         is_forward ? filter : y, 1, columns},
               .result = {static_cast<T*>(conv.result) + (is_forward ? y_start : filter_start),
                          is_forward ? y : filter, columns},
               .epilogue = {.bias = static_cast<const T*>(conv.bias), .relu = conv.relu},
               .bias_stride = columns,
               .precision = conv.precision});
}

/// Cuts the result's axis into stretches that meet no padding.
std::vector<Stretch> unpadded_stretches(const kernels::WindowAxis& axis, bool is_forward) {
  std::vector<Stretch> stretches;
  for_each_even_reach(
      is_forward ? axis.output : axis.size,
      [&](int64_t i) {
        return is_forward ? inside(axis.source(i, 0), axis.size, axis.dilation, axis.input)
                          : inside(axis.source(0, i), axis.output, axis.stride, axis.input);
      },
      [&](Span part, Span reach) {
        stretches.push_back(is_forward ? Stretch{part, reach} : Stretch{reach, part});
      });
  return stretches;
}

template <class T>
void multiply_all_patches(const kernels::Conv& conv, const PaddedImages<T>& x) {
  const kernels::Window& window = conv.window;
  const auto whole = [&](int i) {
    return Stretch{{0, window.axes[i].output}, {0, window.axes[i].size}};
  };
  multiply_patches(conv, x, {whole(0), whole(1), whole(2)});

  // Padding times a NaN or infinity is NaN, and leaves one in the result's first or last row. The
  // padding should add nothing, so it is then left out.
  const bool is_forward = conv.pass == kernels::ConvPass::forward;
  const int64_t rows =
      is_forward ? window.output_pixels() : window.taps() * conv.in_channels / conv.groups;
  const auto is_finite = [&](int64_t row) {
    return looks_finite(static_cast<const T*>(conv.result) + row * conv.out_channels,
                        conv.out_channels);
  };
  if (!x.has_margin() || (is_finite(0) && is_finite(rows - 1))) return;
  const auto cut = [&](int i) { return unpadded_stretches(window.axes[i], is_forward); };
  for_each_box<Stretch>({cut(0), cut(1), cut(2)},
                        [&](const auto& box) { multiply_patches(conv, x, box); });
}

/// The inputs of one axis that leave the same remainder by the stride. The same taps reach them
/// all, so their gradient is a convolution of dy with those taps and stride 1.
struct Phase {
  int64_t first_input;
  int64_t inputs;
  int64_t first_tap = 0;
  int64_t taps = 0;
  int64_t tap_step;
  int64_t first_output = 0;  ///< What the first tap of the first input reads.
  int64_t output_step;       ///< From one tap to the next.

  Phase(const kernels::WindowAxis& axis, int64_t remainder)
      : first_input(remainder), inputs(divide_up(axis.input - remainder, axis.stride)) {
    const int64_t common = std::gcd(axis.stride, axis.dilation);
    tap_step = axis.stride / common;
    output_step = -axis.dilation / common;
    for (int64_t tap = 0; tap < std::min(axis.size, tap_step) && taps == 0; ++tap) {
      const int64_t position = remainder + axis.pad_before - tap * axis.dilation;
      if (position % axis.stride != 0) continue;
      first_tap = tap;
      taps = divide_up(axis.size - tap, tap_step);
      first_output = position / axis.stride;
    }
  }

  /// Appends parts of it that meet no padding.
  void cut_into(std::vector<Phase>& parts, const kernels::WindowAxis& axis) const {
    const auto reach = [&](int64_t input) {
      return inside(axis.output - 1 - first_output - input, taps, -output_step, axis.output);
    };
    for_each_even_reach(inputs, reach, [&](Span own_inputs, Span own_taps) {
      Phase& part = parts.emplace_back(*this);
      part.first_input += own_inputs.first * axis.stride;
      part.inputs = own_inputs.count;
      part.first_tap += own_taps.first * tap_step;
      part.taps = own_taps.count;
      part.first_output += own_inputs.first + own_taps.first * output_step;
    });
  }
};

template <class T>
void input_grad_of_phase(const kernels::Conv& conv, const PaddedImages<T>& dy,
                         const std::array<Phase, 3>& phases) {
  const int64_t group_inputs = conv.in_channels / conv.groups;
  const int64_t group_outputs = conv.out_channels / conv.groups;
  const T* dy_start = dy.origin();
  const T* filter = static_cast<const T*>(conv.b);
  T* dx = static_cast<T*>(conv.result);
  std::array<Grid::Axis, 3> dy_pixels, dy_taps, filter_taps, dx_pixels;
  int64_t filter_step = group_inputs * conv.out_channels;
  int64_t dx_step = conv.in_channels;
  for (int i = 2; i >= 0; --i) {
    const kernels::WindowAxis& axis = conv.window.axes[i];
    const Phase& phase = phases[i];
    dy_start += phase.first_output * dy.step(i);
    dy_pixels[i] = {phase.inputs, phase.taps > 0 ? dy.step(i) : 0};
    dy_taps[i] = {phase.taps, phase.output_step * dy.step(i)};
    filter += phase.first_tap * filter_step;
    filter_taps[i] = {phase.taps, phase.tap_step * filter_step};
    dx += phase.first_input * dx_step;
    dx_pixels[i] = {phase.inputs, axis.stride * dx_step};
    filter_step *= axis.size;
    dx_step *= axis.input;
  }
  const int64_t batch = conv.window.batch;
  const Grid::Axis outputs = {group_outputs, 1};
  contract<T>(
      {.count = conv.groups,
       .columns = group_inputs,
       .left = {dy_start,
                {{batch, dy.image_step()}, dy_pixels[0], dy_pixels[1], dy_pixels[2]},
                {dy_taps[0], dy_taps[1], dy_taps[2], outputs},
                group_outputs},
       .right = {filter,
                 {filter_taps[0], filter_taps[1], filter_taps[2], outputs},
                 conv.out_channels,
                 group_outputs},
       .result = {dx, {{batch, dx_step}, dx_pixels[0], dx_pixels[1], dx_pixels[2]}, group_inputs},
       .epilogue = {.accumulate = conv.accumulate},
       .precision = conv.precision});
}

template <class T>
void input_grad_by_phases(const kernels::Conv& conv, const PaddedImages<T>& dy) {
  // Padding times a NaN or infinity is NaN, but should add nothing.
  const int64_t weights = conv.window.taps() * conv.in_channels / conv.groups * conv.out_channels;
  const bool skips_padding =
      dy.has_margin() && !looks_finite(static_cast<const T*>(conv.b), weights);
  std::array<std::vector<Phase>, 3> parts;
  for (int i = 0; i < 3; ++i) {
    const kernels::WindowAxis& axis = conv.window.axes[i];
    for (int64_t remainder = 0; remainder < std::min(axis.stride, axis.input); ++remainder) {
      if (skips_padding) {
        Phase(axis, remainder).cut_into(parts[i], axis);
      } else {
        parts[i].emplace_back(axis, remainder);
      }
    }
  }
  for_each_box(parts, [&](const std::array<Phase, 3>& phases) {
    const bool adds_nothing = phases[0].taps * phases[1].taps * phases[2].taps == 0;
    if (!(adds_nothing && conv.accumulate)) input_grad_of_phase(conv, dy, phases);
  });
}

}  // namespace

template <class T>
void convolve_directly(const kernels::Conv& conv) {
  const PaddedImages<T> images(conv);
  if (conv.pass == kernels::ConvPass::input_grad) {
    input_grad_by_phases(conv, images);
  } else {
    multiply_all_patches(conv, images);
  }
}

template void convolve_directly<float>(const kernels::Conv&);
template void convolve_directly<double>(const kernels::Conv&);

}  // namespace spool::cpu::product
