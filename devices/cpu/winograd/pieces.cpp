#include "devices/cpu/winograd/pieces.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>
#include <span>

#include "devices/cpu/gemm/grid.h"
#include "devices/cpu/parallel.h"
#include "devices/cpu/winograd/magnitudes.h"

namespace spool::cpu::product {
namespace {

using kernels::ConvPass;
using kernels::WindowAxis;

/// Keeps `taps` taps of an axis from `first_tap` on, and returns the first input that is kept.
int64_t keep_taps(WindowAxis& axis, int64_t first_tap, int64_t taps) {
  const int64_t position = axis.source(0, first_tap);
  const int64_t first_input = (position % axis.stride + axis.stride) % axis.stride;
  axis = {.input = divide_up(axis.input - first_input, axis.stride),
          .output = axis.output,
          .size = taps,
          .dilation = taps > 1 ? axis.dilation : 1,
          .pad_before = (first_input - position) / axis.stride};
  return first_input;
}

ImageSteps dense_steps(const kernels::Window& window, int64_t WindowAxis::* extent,
                       int64_t channels) {
  const int64_t row = window.axes[2].*extent * channels;
  const int64_t plane = window.axes[1].*extent * row;
  return {window.axes[0].*extent * plane, plane, row, channels};
}

void advance(kernels::Conv& conv, int64_t x, int64_t filter) {
  const auto moved = [](const void* data, int64_t by) {
    return static_cast<const float*>(data) + by;
  };
  float* const result = static_cast<float*>(conv.result);
  if (conv.pass == ConvPass::input_grad) {
    conv.result = result + x;
  } else {
    conv.a = moved(conv.a, x);
  }
  if (conv.pass == ConvPass::filter_grad) {
    conv.result = result + filter;
  } else {
    conv.b = moved(conv.b, filter);
  }
}

Piece piece_from_tap(const kernels::Conv& whole, int64_t z, int64_t y, int64_t x) {
  const auto& [depth, height, width] = whole.window.axes;
  const ImageSteps dense = dense_steps(whole.window, &WindowAxis::input, whole.in_channels);
  const int64_t tap_size = whole.in_channels / whole.groups * whole.out_channels;
  Piece piece = {.conv = whole,
                 .x = {dense.image, dense.plane * depth.stride, dense.row * height.stride,
                       dense.pixel * width.stride},
                 .y = dense_steps(whole.window, &WindowAxis::output, whole.out_channels),
                 .first_tap = (z * height.size + y) * width.size + x,
                 .tap_step_down = height.stride * width.size * tap_size,
                 .tap_step_across = width.stride * tap_size};
  auto& axes = piece.conv.window.axes;
  const int64_t first_pixel =
      keep_taps(axes[0], z, 1) * dense.plane +
      keep_taps(axes[1], y, divide_up(height.size - y, height.stride)) * dense.row +
      keep_taps(axes[2], x, divide_up(width.size - x, width.stride)) * dense.pixel;
  advance(piece.conv, first_pixel, piece.first_tap * tap_size);
  // Taps a stride apart in depth reach the same planes.
  if (whole.pass == ConvPass::input_grad && z >= depth.stride) piece.conv.accumulate = true;
  return piece;
}

}  // namespace

bool splits_into_pieces(const kernels::Conv& conv) {
  return std::ranges::all_of(conv.window.axes, [](const WindowAxis& axis) {
    return axis.stride <= std::min(axis.size, axis.input) &&
           std::gcd(axis.stride, axis.dilation) == 1;
  });
}

std::vector<Piece> pieces_of(const kernels::Conv& conv) {
  const auto& [depth, height, width] = conv.window.axes;
  std::vector<Piece> pieces;
  for (int64_t z = 0; z < depth.size; ++z) {
    for (int64_t y = 0; y < height.stride; ++y) {
      for (int64_t x = 0; x < width.stride; ++x) pieces.push_back(piece_from_tap(conv, z, y, x));
    }
  }
  for (size_t i = 1; i < pieces.size() && conv.pass == ConvPass::forward; ++i) {
    pieces[i - 1].conv.relu = false;
    pieces[i].conv.bias = nullptr;
    pieces[i].conv.accumulate = true;
  }
  return pieces;
}

kernels::Conv folded(kernels::Conv conv) {
  for (WindowAxis& axis : std::span(conv.window.axes).subspan(1)) {
    const int64_t taps = divide_up(axis.size, axis.stride);
    conv.in_channels *= axis.stride;
    axis = {.input = axis.output + taps - 1, .output = axis.output, .size = taps};
  }
  return conv;
}

void fold_filter(const kernels::Conv& conv, float* to) {
  const auto& [depth, height, width] = conv.window.axes;
  const kernels::Conv cells = folded(conv);
  const int64_t tap_size = conv.in_channels * conv.out_channels;
  std::fill_n(to, kernels::ConvCounts(cells).filter, 0.0F);
  for (int64_t tap = 0; tap < conv.window.taps(); ++tap) {
    int64_t y = tap / width.size;
    int64_t x = tap % width.size;
    const int64_t place = take_digit(y, height.stride) * width.stride + take_digit(x, width.stride);
    const int64_t cell = y * cells.window.axes[2].size + x;
    std::copy_n(static_cast<const float*>(conv.b) + tap * tap_size, tap_size,
                to + (cell * height.stride * width.stride + place) * tap_size);
  }
}

bool fold_images(const kernels::Conv& conv, float* to) {
  const WindowAxis& height = conv.window.axes[1];
  const WindowAxis& width = conv.window.axes[2];
  const kernels::Conv cells = folded(conv);
  const int64_t rows = cells.window.axes[1].input;
  const int64_t columns = cells.window.axes[2].input;
  const int64_t length = columns * cells.in_channels;
  const int64_t source_length = width.input * conv.in_channels;
  const int64_t run = width.stride * conv.in_channels;
  std::atomic<bool> are_finite = true;
  parallel_for(conv.window.batch * conv.window.axes[0].input * rows, grain_for(length),
               [&](int64_t begin, int64_t end) {
                 for (int64_t row = begin; row < end; ++row) {
                   float* const line = to + row * length;
                   std::fill_n(line, length, 0.0F);
                   const int64_t top = height.source(row % rows, 0);
                   const Span ys = inside(top, height.stride, 1, height.input);
                   for (int64_t y = ys.first; y < ys.end(); ++y) {
                     const float* from = static_cast<const float*>(conv.a) +
                                         (row / rows * height.input + top + y) * source_length;
                     for (int64_t i = 0; i < run; ++i) {
                       const int64_t first = i - width.pad_before * conv.in_channels;
                       const Span xs = inside(first, columns, run, source_length);
                       for (int64_t x = xs.first; x < xs.end(); ++x)
                         line[x * cells.in_channels + y * run + i] = from[first + x * run];
                     }
                   }
                   if (!std::isfinite(magnitude_kernels().largest(line, length)))
                     are_finite = false;
                 }
               });
  return are_finite;
}

}  // namespace spool::cpu::product
