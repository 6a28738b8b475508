// The geometry of a pool in one or two dims, in 32 bits.
#pragma once

#include <algorithm>

#include "devices/cuda/kernels/executor/block.h"
#include "devices/cuda/kernels/pack.h"
#include "devices/kernels/pool.h"

namespace spool::cuda {

struct Interval {
  int32_t begin;
  int32_t end;

  SPOOL_HD Interval within(int32_t low, int32_t high) const {
    return {begin > low ? begin : low, end < high ? end : high};
  }
  SPOOL_HD int32_t length() const { return end - begin; }
};

/// A kernels::WindowAxis without dilation.
struct PlaneAxis {
  int32_t input;
  int32_t output;
  Divisor stride;
  int32_t size;
  int32_t pad_before;
  int32_t pad_after;

  explicit PlaneAxis(const kernels::WindowAxis& axis)
      : input(static_cast<int32_t>(axis.input)),
        output(static_cast<int32_t>(axis.output)),
        stride(axis.stride),
        size(static_cast<int32_t>(axis.size)),
        pad_before(static_cast<int32_t>(axis.pad_before)),
        pad_after(static_cast<int32_t>(axis.pad_after)) {}

  SPOOL_HD Interval window_of(int32_t o) const {
    const int32_t begin = o * stride.value() - pad_before;
    return {begin, begin + size};
  }
  SPOOL_HD int32_t tap(int32_t o, int32_t i) const { return i - window_of(o).begin; }
  SPOOL_HD Interval inputs_of(int32_t o) const { return window_of(o).within(0, input); }

  /// The outputs whose windows hold input `i`.
  SPOOL_HD Interval outputs_of(int32_t i) const {
    const int32_t padded = i + pad_before;
    const int32_t begin = padded < size ? 0 : stride.quotient(padded - size) + 1;
    return Interval{begin, stride.quotient(padded) + 1}.within(0, output);
  }

  SPOOL_HD int32_t averaged(int32_t o, bool count_padding) const {
    if (!count_padding) return inputs_of(o).length();
    return window_of(o).within(-pad_before, input + pad_after).length();
  }
};

struct PlanePosition {
  int32_t image;
  int32_t row;
  int32_t column;
  int32_t pack;
};

/// Every index counts packs.
struct Plane {
  PlaneAxis rows;
  PlaneAxis columns;
  Divisor packs;

  Plane(const kernels::Window& window, int64_t channels)
      : rows(window.axes[1]), columns(window.axes[2]), packs(channels / lanes) {}

  /// Calls `visit(index, row, column)` for a box of pixels in the image and channels of `at`.
  template <class Visitor>
  SPOOL_HD void visit_box(PlanePosition at, Interval down, Interval across, int32_t height,
                          int32_t width, const Visitor& visit) const {
    SPOOL_UNROLL(1)
    for (int32_t row = down.begin; row < down.end; ++row) {
      const int32_t row_start = (at.image * height + row) * width;
      SPOOL_UNROLL(3)
      for (int32_t column = across.begin; column < across.end; ++column) {
        visit((row_start + column) * packs.value() + at.pack, row, column);
      }
    }
  }
  template <class Visitor>
  SPOOL_HD void visit_inputs_of(PlanePosition output, const Visitor& visit) const {
    visit_box(output, rows.inputs_of(output.row), columns.inputs_of(output.column), rows.input,
              columns.input, visit);
  }
  template <class Visitor>
  SPOOL_HD void visit_outputs_of(PlanePosition input, const Visitor& visit) const {
    visit_box(input, rows.outputs_of(input.row), columns.outputs_of(input.column), rows.output,
              columns.output, visit);
  }

  SPOOL_HD float averaged(int32_t row, int32_t column, bool count_padding) const {
    return static_cast<float>(rows.averaged(row, count_padding) *
                              columns.averaged(column, count_padding));
  }
};

/// A window of up to 255 taps has a one-byte winner, and a sum that is accurate in f32.
template <class Pool>
bool suits_plane(const Pool& kernel) {
  const kernels::Window& window = kernel.window;
  const kernels::WindowAxis& depth = window.axes[0];
  if (kernel.dtype != DType::f32 || kernel.channels % lanes != 0) return false;
  if (depth.input != 1 || depth.output != 1 || depth.size != 1) return false;
  for (const kernels::WindowAxis& axis : window.axes) {
    // A few such lengths can be added without overflow.
    for (const int64_t length : {axis.input, axis.stride, axis.pad_before, axis.pad_after}) {
      if (length > INT32_MAX / 8) return false;
    }
    if (axis.dilation != 1) return false;
  }
  const int64_t pixels = window.batch * std::max(window.input_pixels(), window.output_pixels());
  return kernels::winner_dtype(window) == DType::u8 &&
         fits_32_bits(pixels * (kernel.channels / lanes));
}

}  // namespace spool::cuda
