// Convolution in one to three spatial dims, in f32 and f64.
#pragma once

#include <spool/math.h>
#include <spool/precision.h>
#include <spool/window.h>

namespace SPOOL_API spool {

/// `strides` and `dilations` have one entry for all spatial dims, one for each, or one for every
/// axis in the layout's order.
struct ConvOptions {
  detail::NamedFields named = {};
  Ints strides = 1;
  Ints dilations = 1;
  Padding padding = {};
  Layout layout = {};
  /// Input and output channels split into this many consecutive runs.
  int64_t groups = 1;
  /// [out], or undefined for none. The gradient ops refuse this and `activation`.
  Tensor bias = {};
  Activation activation = Activation::none;
  Precision precision = Precision::f32;
};

/// Cross-correlation: the filter is not flipped. It is [spatial..., in / groups, out] in every
/// layout, so by default [N,H,W,in] gives [N,H',W',out]. A filter that spans more than the padded
/// input is refused.
Tensor conv(const Tensor& x, const Tensor& filter, const ConvOptions& options = {});

/// The gradients of `conv`, given its options. `dy` has the shape of its output. They can be
/// differentiated too.
Tensor conv_input_grad(const Tensor& filter, const Tensor& dy, const Shape& input_shape,
                       const ConvOptions& options = {});
Tensor conv_filter_grad(const Tensor& x, const Tensor& dy, const Shape& filter_shape,
                        const ConvOptions& options = {});

/// As ConvOptions.
struct ConvTransposeOptions {
  detail::NamedFields named = {};
  Ints strides = 1;
  Ints dilations = 1;
  /// That of the convolution being transposed. `Padding::same` gives size * stride outputs.
  Padding padding = {};
  Layout layout = {};
  int64_t groups = 1;
  Tensor bias = {};
  Activation activation = Activation::none;
  /// Extra outputs at the end of each spatial dim, fewer than its stride or its dilation.
  Ints output_padding = 0;
  Precision precision = Precision::f32;
};

/// The adjoint of `conv` with the same filter, which is therefore [spatial..., out / groups, in].
Tensor conv_transpose(const Tensor& x, const Tensor& filter,
                      const ConvTransposeOptions& options = {});

}  // namespace spool
