#include "ops/window/window_geometry.h"

#include <algorithm>

namespace spool::detail {
namespace {

using kernels::WindowAxis;

/// Bounds every span, stride and margin, so that no arithmetic on positions overflows.
constexpr int64_t largest_window_entry = INT32_MAX;

void require_window_entry(const char* op, std::string_view noun, int64_t value, int64_t least) {
  if (below(value, least)) {
    fail(op, "a {} of {} is {}", noun, value, least == 0 ? "negative" : "not positive");
  }
  if (value > largest_window_entry) {
    fail(op, "a {} of {} is too large; the limit is {}", noun, value, largest_window_entry);
  }
}

int64_t span_or_unknown(const char* op, const WindowAxis& axis) {
  if (axis.size == 1) return 1;
  if (!known(axis.size, axis.dilation)) return unknown;
  require_window_entry(op, "dilated window", axis.span(), 1);
  return axis.span();
}

/// One spatial dim's share of any padding but `same`.
Margin margin_along(const char* op, const LayoutAxes& layout, const Padding& padding, int dim) {
  if (padding.kind() == Padding::Kind::valid) return {};
  const Margins& margins = padding.margins();
  if (margins.size() != 1 && margins.size() != layout.spatial_count()) {
    fail(op,
         "padding has {} entries; give one for all, or one for each of the {} spatial dims of {}",
         margins.size(), layout.spatial_count(), layout.letters());
  }
  const Margin margin = margins[margins.size() == 1 ? 0 : dim];
  require_window_entry(op, "padding", margin.before, 0);
  require_window_entry(op, "padding", margin.after, 0);
  return margin;
}

void pad_for_same(WindowAxis& axis, int64_t span) {
  axis.output = axis.pad_before = axis.pad_after = unknown;
  if (!known(axis.input, axis.stride)) return;
  axis.output = (axis.input + axis.stride - 1) / axis.stride;
  if (!known(span)) return;
  const int64_t total = std::max<int64_t>((axis.output - 1) * axis.stride + span - axis.input, 0);
  axis.pad_before = total / 2;
  axis.pad_after = total - axis.pad_before;
}

/// `slack` is how much longer the padded input is than the window's span.
int64_t count_windows(const WindowAxis& axis, int64_t slack, Rounding rounding) {
  if (rounding != Rounding::ceil && rounding != Rounding::round) return slack / axis.stride + 1;
  const int64_t bonus = rounding == Rounding::ceil ? axis.stride - 1 : axis.stride / 2;
  const int64_t last = (slack + bonus) / axis.stride;
  return axis.source(last, 0) >= axis.input ? last : last + 1;
}

/// An output whose taps all miss the input, or -1.
int64_t find_empty_window(const WindowAxis& axis) {
  if (axis.output == 0 || !known(axis.size, axis.dilation, axis.pad_before)) return -1;
  if (axis.span() <= axis.pad_before || axis.input == 0) return 0;
  if (!known(axis.output)) return -1;
  if (axis.source(axis.output - 1, 0) >= axis.input) return axis.output - 1;
  if (axis.dilation <= axis.input) return -1;
  // Taps can step over the whole input. Where they land repeats within `input` + 1 windows.
  for (int64_t o = 0; o < axis.output && o <= axis.input && axis.source(o, 0) < 0; ++o) {
    const int64_t first_inside = axis.dilation - 1 - (-axis.source(o, 0) - 1) % axis.dilation;
    if (first_inside >= axis.input) return o;
  }
  return -1;
}

}  // namespace

WindowGeometry::WindowGeometry(const char* op, const PartialShape& input, PoolKind kind,
                               const PoolOptions& options)
    : op_(op), layout_(options.layout), input_(layout_.dims(op, "input", input)), output_(input_) {
  if (options.window.empty()) fail(op, "it needs a window, such as {{.window = 2}}");
  const int64_t channel_window = assign("window", options.window, &WindowAxis::size);
  const int64_t channel_stride = assign(
      "stride", options.strides.empty() ? options.window : options.strides, &WindowAxis::stride);
  pool_channels(kind, channel_window, channel_stride);
  if (options.rounding != Rounding::automatic && options.padding.kind() != Padding::Kind::margins) {
    fail(op, "rounding cannot go with valid or same padding; give a number, such as .padding = 0");
  }
  for (int dim = 0; options.strict && dim < layout_.spatial_count(); ++dim) require_strict(dim);
  slide(options.dilations, options.padding, options.rounding);
  for (int dim = 0; dim < layout_.spatial_count(); ++dim) require_input_in_every_window(dim);
}

WindowGeometry WindowGeometry::of_gradient(const char* op, const PartialShape& input,
                                           const PartialShape& dy, PoolKind kind,
                                           const PoolOptions& options, std::string_view noun) {
  LayoutAxes(options.layout).require_rank(op, noun, dy);
  const WindowGeometry geometry(op, input, kind, options);
  geometry.require_output(noun, dy);
  return geometry;
}

bool WindowGeometry::is_known() const {
  // An unknown margin, or an unknown dim of an input or filter, shows in the output.
  return options_known_ && std::find(output_.begin(), output_.end(), unknown) == output_.end();
}

void WindowGeometry::require_output(std::string_view noun, const PartialShape& shape) const {
  bool matches = !shape.has_rank() || shape.rank() == output_.size();
  for (int i = 0; matches && i < output_.size(); ++i) matches = !differ(shape[i], output_[i]);
  if (matches) return;
  fail(op_, "{} has shape {}{}, but input {} gives an output of shape {} with these options", noun,
       shape, shape.rank() == output_.size() ? "" : " of the wrong rank", PartialShape(input_),
       PartialShape(output_));
}

int64_t WindowGeometry::assign(std::string_view noun, const Ints& values,
                               int64_t WindowAxis::* field) {
  const int count = layout_.spatial_count();
  const bool every_axis = values.size() == layout_.rank();
  if (values.size() != 1 && values.size() != count && !every_axis) {
    fail(op_,
         "the {} list {} has {} entries; give 1, one for each of the {} spatial dims, or one for "
         "each axis of {}",
         noun, values, values.size(), count, layout_.letters());
  }
  if (every_axis && layout_.has_batch() && differ(values[layout_.batch()], 1)) {
    fail(op_, "the {} along the batch axis must be 1, but the list is {} for layout {}", noun,
         values, layout_.letters());
  }
  for (const int64_t value : values) {
    require_window_entry(op_, noun, value, 1);
    options_known_ &= known(value);
  }
  for (int dim = 0; dim < count; ++dim) {
    axis(dim).*field = values[every_axis ? layout_.spatial(dim) : values.size() == 1 ? 0 : dim];
  }
  return every_axis ? values[layout_.channel()] : 1;
}

void WindowGeometry::slide(const Ints& dilations, const Padding& padding, Rounding rounding) {
  if (differ(assign("dilation", dilations, &WindowAxis::dilation), 1)) {
    fail(op_, "the dilation along the channel (depth) axis must be 1, but dilations are {}",
         dilations);
  }
  int64_t taps = 1;
  for (int dim = 0; dim < layout_.spatial_count(); ++dim) {
    slide_along(dim, padding, rounding);
    output_[layout_.spatial(dim)] = axis(dim).output;
    if (known(axis(dim).size) && __builtin_mul_overflow(taps, axis(dim).size, &taps)) {
      fail(op_, "the window is too large: it has 2^63 elements or more");
    }
  }
}

void WindowGeometry::slide_along(int dim, const Padding& padding, Rounding rounding) {
  WindowAxis& along = axis(dim);
  along.input = input_[layout_.spatial(dim)];
  const int64_t span = span_or_unknown(op_, along);
  if (padding.kind() == Padding::Kind::same) {
    pad_for_same(along, span);
    return;
  }
  const auto [before, after] = margin_along(op_, layout_, padding, dim);
  along.pad_before = before;
  along.pad_after = after;
  along.output = unknown;
  if (!known(along.input, span, before, after)) return;
  const int64_t padded = along.input + before + after;
  if (span > padded) {
    fail(op_,
         "the window spans {} along {}, but input {} ({}) has only {} there, padding included; pad "
         "it, or check the layout",
         span, layout_.letter(dim), PartialShape(input_), layout_.letters(), padded);
  }
  if (known(along.stride)) along.output = count_windows(along, padded - span, rounding);
}

void WindowGeometry::pool_channels(PoolKind kind, int64_t window, int64_t stride) {
  if (kind == PoolKind::average && (window > 1 || stride > 1)) {
    fail(op_, "only max pools work across depth, but the channel window is {} and its stride {}",
         window, stride);
  }
  for (const WindowAxis& along : axes_) {
    if (window > 1 && along.size > 1) {
      fail(op_,
           "pooling across depth (a channel window of {}) needs a spatial window of 1, not {}; is "
           "the window in the order {}?",
           window, along.size, layout_.letters());
    }
  }
  if (differ(window, stride)) {
    fail(op_, "pooling across depth needs the channel stride {} to equal the channel window {}",
         stride, window);
  }
  channel_window_ = window;
  int64_t& channels = output_[layout_.channel()];
  if (known(channels, window) && channels % window != 0) {
    fail(op_, "the depth of {} channels is not divisible by the channel window {}", channels,
         window);
  }
  channels = known(channels, window) ? channels / window : unknown;
}

void WindowGeometry::require_strict(int dim) {
  const WindowAxis& along = axis(dim);
  const int64_t input = input_[layout_.spatial(dim)];
  if (below(input, along.size)) {
    fail(op_, "strict refuses a window of {} along {}, where the input has only {}", along.size,
         layout_.letter(dim), input);
  }
  if (below(along.size, along.stride)) {
    fail(op_, "strict refuses a stride of {} along {}, which is larger than the window of {}",
         along.stride, layout_.letter(dim), along.size);
  }
}

void WindowGeometry::require_input_in_every_window(int dim) {
  const WindowAxis& along = axis(dim);
  const int64_t empty = find_empty_window(along);
  if (empty < 0) return;
  fail(op_,
       "window {} along {} of input {} holds no input element (window {}, dilation {}, padding {} "
       "before); use less padding or dilation",
       empty, layout_.letter(dim), PartialShape(input_), along.size, along.dilation,
       along.pad_before);
}

}  // namespace spool::detail
