// Resolves and validates the options of pools and convolutions, for real calls and for inference.
#pragma once

#include <spool/conv.h>
#include <spool/pool.h>

#include "devices/kernels/window.h"
#include "ops/shared/layout_axes.h"

namespace spool::detail {

enum class PoolKind : uint8_t { max, average };

/// How a window slides over an input. Any dim may be unknown, and whatever the known ones rule out
/// is refused in the name of `op`.
class WindowGeometry {
 public:
  WindowGeometry(const char* op, const PartialShape& input, PoolKind kind,
                 const PoolOptions& options);
  WindowGeometry(const char* op, const PartialShape& input, const PartialShape& filter,
                 const ConvOptions& options);
  /// The pool or convolution that a gradient op with this `dy` belongs to.
  static WindowGeometry of_gradient(const char* op, const PartialShape& input,
                                    const PartialShape& dy, PoolKind kind,
                                    const PoolOptions& options, std::string_view noun = "dy");
  static WindowGeometry of_gradient(const char* op, const PartialShape& input,
                                    const PartialShape& filter, const PartialShape& dy,
                                    const ConvOptions& options);
  /// The convolution whose input gradient is conv_transpose of `x`. With an output padding of a
  /// stride or more, its output is larger than `x`.
  static WindowGeometry transposed(const char* op, const PartialShape& x,
                                   const PartialShape& filter, const ConvTransposeOptions& options);

  const char* op() const { return op_; }
  const LayoutAxes& layout() const { return layout_; }
  /// Both are in the layout's order.
  const Ints& input_dims() const { return input_; }
  const Ints& output_dims() const { return output_; }
  /// The spatial dims are the last of these.
  const std::array<kernels::WindowAxis, 3>& axes() const { return axes_; }
  /// Above 1 for a pool across channels.
  int64_t channel_window() const { return channel_window_; }

  /// Whether no dim or option is unknown.
  bool is_known() const;

  /// Refuses a `shape` that is not the output's.
  void require_output(std::string_view noun, const PartialShape& shape) const;

 private:
  kernels::WindowAxis& axis(int dim) { return axes_[3 - layout_.spatial_count() + dim]; }

  /// Sets one field of each spatial axis from an option, and returns the option's channel entry.
  int64_t assign(std::string_view noun, const Ints& values, int64_t kernels::WindowAxis::* field);
  /// Sets the dilations and the padding, then the output size of each spatial dim.
  void slide(const Ints& dilations, const Padding& padding, Rounding rounding);
  void slide_along(int dim, const Padding& padding, Rounding rounding);

  void pool_channels(PoolKind kind, int64_t window, int64_t stride);
  void require_strict(int dim);
  void require_input_in_every_window(int dim);
  void convolve_channels(const PartialShape& filter, int64_t groups);

  const char* op_;
  LayoutAxes layout_;
  Ints input_;
  Ints output_;
  std::array<kernels::WindowAxis, 3> axes_;
  int64_t channel_window_ = 1;
  bool options_known_ = true;
};

}  // namespace spool::detail
