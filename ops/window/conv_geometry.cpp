// The part of WindowGeometry that is particular to convolutions.
#include <algorithm>

#include "ops/window/window_geometry.h"

namespace spool::detail {
namespace {

Ints filter_dims(const char* op, const LayoutAxes& layout, const PartialShape& filter) {
  const int rank = layout.spatial_count() + 2;
  if (filter.has_rank() && filter.rank() != rank) {
    fail(op, "filter {} has rank {}, but layout {} needs rank {}: [spatial..., in / groups, out]",
         filter, filter.rank(), layout.letters(), rank);
  }
  return dims_of(filter, rank);
}

/// The input channels that a filter expects.
int64_t grouped_channels(const char* op, const PartialShape& filter, int64_t groups) {
  if (below(groups, 1)) fail(op, "groups is {}, but it must be positive", groups);
  int64_t channels = unknown;
  if (known(filter[-2], groups) && __builtin_mul_overflow(filter[-2], groups, &channels)) {
    fail(op, "filter {} in {} groups needs too many channels", filter, groups);
  }
  return channels;
}

/// Suggests the layout under which the channels would match, if there is an obvious one.
std::string other_layout_hint(const LayoutAxes& layout, const Ints& input, int64_t channels) {
  const int first = layout.has_batch() ? 1 : 0;
  const int other = layout.channel() == first ? layout.rank() - 1 : first;
  if (input[other] != channels) return "a filter is [spatial..., in / groups, out] in every layout";
  std::string letters(layout.letters());
  letters.erase(layout.channel(), 1);
  letters.insert(other, 1, 'C');
  return "is it " + letters + "?";
}

void require_bias(const char* op, const Tensor& bias, int64_t channels) {
  if (bias.defined() && (bias.rank() != 1 || differ(bias.dim(0), channels))) {
    fail(op, "the bias has shape {}, but it must be {}: one value for each output channel",
         bias.shape(), PartialShape(channels));
  }
}

/// The size that a transposed convolution makes of `axis.output`.
int64_t transposed_size(const char* op, const kernels::WindowAxis& axis, bool same, int64_t extra) {
  if (below(extra, 0) || (same && extra > 0)) {
    fail(op, "output_padding {} must be {}", extra, same ? "0 with Padding::same" : "at least 0");
  }
  if (known(axis.stride, axis.dilation) && extra >= std::max(axis.stride, axis.dilation)) {
    fail(op, "output_padding {} must be less than the stride {} or the dilation {}", extra,
         axis.stride, axis.dilation);
  }
  if (!known(axis.output, axis.stride)) return unknown;
  int64_t size = 0;
  if (__builtin_mul_overflow(axis.output, axis.stride, &size) || size > INT64_MAX / 2) {
    fail(op, "size {} with stride {} gives too large an output", axis.output, axis.stride);
  }
  if (same) return size;
  if (!known(axis.size, axis.dilation, axis.pad_before, axis.pad_after, extra)) return unknown;
  size += axis.span() - axis.stride - axis.pad_before - axis.pad_after + extra;
  if (size < 1 || axis.output == 0) {
    fail(op, "size {} with a window spanning {}, stride {} and padding ({}, {}) leaves no output",
         axis.output, axis.span(), axis.stride, axis.pad_before, axis.pad_after);
  }
  return size;
}

}  // namespace

WindowGeometry::WindowGeometry(const char* op, const PartialShape& input,
                               const PartialShape& filter, const ConvOptions& options)
    : op_(op), layout_(options.layout), input_(layout_.dims(op, "input", input)), output_(input_) {
  const Ints sizes = filter_dims(op, layout_, filter);
  Ints window;
  for (int dim = 0; dim < layout_.spatial_count(); ++dim) window.push_back(sizes[dim]);
  assign("filter window", window, &kernels::WindowAxis::size);
  if (differ(assign("stride", options.strides, &kernels::WindowAxis::stride), 1)) {
    fail(op, "the stride along the channel (depth) axis must be 1, but strides are {}",
         options.strides);
  }
  convolve_channels(filter, options.groups);
  require_bias(op, options.bias, filter[-1]);
  slide(options.dilations, options.padding, Rounding::automatic);
}

WindowGeometry WindowGeometry::of_gradient(const char* op, const PartialShape& input,
                                           const PartialShape& filter, const PartialShape& dy,
                                           const ConvOptions& options) {
  if (options.bias.defined() || options.activation != Activation::none) {
    fail(op, "it is the gradient of the convolution alone; leave out .bias and .activation");
  }
  LayoutAxes(options.layout).require_rank(op, "dy", dy);
  const WindowGeometry geometry(op, input, filter, options);
  geometry.require_output("dy", dy);
  return geometry;
}

WindowGeometry WindowGeometry::transposed(const char* op, const PartialShape& x,
                                          const PartialShape& filter,
                                          const ConvTransposeOptions& options) {
  const ConvOptions forward = {.strides = options.strides,
                               .dilations = options.dilations,
                               .padding = options.padding,
                               .layout = options.layout,
                               .groups = options.groups};
  const LayoutAxes layout(options.layout);
  Ints dims = layout.dims(op, "input", x);
  WindowGeometry unsized(op, PartialShape::unknown_rank(), filter, forward);
  if (differ(dims[layout.channel()], filter[-1])) {
    fail(op,
         "input {} ({}) has {} channels but filter {} expects {}; it is [spatial..., out / "
         "groups, in]",
         x, layout.letters(), dims[layout.channel()], filter, filter[-1]);
  }
  dims[layout.channel()] = grouped_channels(op, filter, options.groups);
  require_bias(op, options.bias, dims[layout.channel()]);
  const Ints extras = layout.per_spatial_dim(op, "output_padding", options.output_padding);
  for (int dim = 0; dim < layout.spatial_count(); ++dim) {
    int64_t& size = dims[layout.spatial(dim)];
    unsized.axis(dim).output = size;
    size = transposed_size(op, unsized.axis(dim), options.padding.kind() == Padding::Kind::same,
                           extras[dim]);
  }
  return {op, dims, filter, forward};
}

void WindowGeometry::convolve_channels(const PartialShape& filter, int64_t groups) {
  const int64_t channels = input_[layout_.channel()];
  options_known_ &= known(groups);
  if (!known(groups) && channels > 0 && filter[-2] > 0) {
    groups = std::max<int64_t>(channels / filter[-2], 1);
  }
  const int64_t expected = grouped_channels(op_, filter, groups);
  if (known(filter[-1], groups) && filter[-1] % groups != 0) {
    fail(op_, "the {} output channels of filter {} are not divisible into {} groups", filter[-1],
         filter, groups);
  }
  if (differ(channels, expected)) {
    fail(op_, "input {} ({}) has {} channels but the filter expects {}{}; {}", PartialShape(input_),
         layout_.letters(), channels, expected,
         groups == 1 ? "" : fmt::format(" in {} groups", groups),
         other_layout_hint(layout_, input_, expected));
  }
  if (known(channels, groups) && channels % groups != 0) {
    fail(op_, "the {} input channels are not divisible into {} groups", channels, groups);
  }
  output_[layout_.channel()] = filter[-1];
}

}  // namespace spool::detail
