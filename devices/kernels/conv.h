#pragma once

#include <spool/precision.h>

#include <cmath>

#include "devices/kernels/window.h"

namespace spool::kernels {

class KeptForms;

/// Which of a convolution's three tensors is computed from the other two.
enum class ConvPass : uint8_t {
  forward,      ///< a = x, b = filter, result = y
  input_grad,   ///< a = dy, b = filter, result = dx
  filter_grad,  ///< a = x, b = dy, result = dfilter
};

/// Cross-correlation in f32 and f64, with a filter of [taps, in_channels / groups, out_channels].
/// No extent is 0. A window may lie wholly in the padding.
struct Conv {
  ConvPass pass;
  DType dtype;
  Window window;
  int64_t in_channels;
  int64_t out_channels;
  int64_t groups;
  const void* a;
  const void* b;
  void* result;
  const void* bias = nullptr;  ///< Forward only: [out_channels].
  bool relu = false;           ///< Forward only: last of all. NaN stays NaN.
  bool accumulate = false;  ///< Adds what `result` holds, before relu. On a GPU, input_grad only.
  /// A term with a factor of 0 is 0, whatever its other factor. For gradients: no bias or relu.
  bool masked = false;
  Precision precision = Precision::f32;  ///< How far f32 operands may be rounded.
  KeptForms* kept = nullptr;  ///< Those of the filter, if it is `b` and will be used again.
  /// With `relu` on the CPU: larger results become this.
  double ceiling = INFINITY;
};

/// How many elements a convolution's arrays have.
struct ConvCounts {
  explicit ConvCounts(const Conv& conv)
      : filter(conv.window.taps() * (conv.in_channels / conv.groups) * conv.out_channels) {
    const int64_t x = conv.window.batch * conv.window.input_pixels() * conv.in_channels;
    const int64_t y = conv.window.batch * conv.window.output_pixels() * conv.out_channels;
    a = conv.pass == ConvPass::input_grad ? y : x;
    b = conv.pass == ConvPass::filter_grad ? y : filter;
    result = conv.pass == ConvPass::forward ? y : conv.pass == ConvPass::input_grad ? x : filter;
  }

  int64_t filter;
  int64_t a;
  int64_t b;
  int64_t result;
};

}  // namespace spool::kernels
