// Window kernels are channels-last. This is the way there and back for any other layout.
#pragma once

#include "autograd/op/attributes.h"
#include "autograd/op/row_rule.h"
#include "devices/kernels/pool.h"
#include "ops/arrange/strided.h"
#include "ops/window/window_geometry.h"

namespace spool::detail {

template <>
struct FieldsOf<kernels::WindowAxis> {
  SPOOL_ATTRIBUTES(input_size, output_size, size, stride, dilation, pad_before, pad_after);
};

template <>
struct FieldsOf<kernels::Window> {
  SPOOL_ATTRIBUTES(batch, axes);
};

/// A geometry as the kernels see it, which is all that a window op has to remember.
struct KernelWindow {
  kernels::Window window;
  Shape input;
  Shape output;
  SPOOL_ATTRIBUTES(window, input, output);

  /// With the batch of `call`, which may be a run of the images.
  kernels::Window window_of(const Forward& call) const {
    return {window.batch > 1 ? call.input(0).dim(0) : window.batch, window.axes};
  }
  /// Axis 0 is not the batch in a layout that has none.
  RowRule::Use images(RowRule::Use use) const { return window.batch > 1 ? use : RowRule::mixed; }

  /// For vmap: takes the examples as more images, and applies `op`, which this is a part of.
  template <class Op>
  void apply_to_examples(Examples& call, const Op& op, unsigned shared = 0) {
    const bool has_batch_axis = input[0] == window.batch && output[0] == window.batch;
    window.batch *= call.count();
    input = spliced(input, 0, has_batch_axis, window.batch);
    output = spliced(output, 0, has_batch_axis, window.batch);
    has_batch_axis ? call.apply_to_rows(op, shared) : call.apply(op, shared);
  }
};

/// A fully known geometry, and the differentiable moves between its layout and the kernels'.
///
/// A pool across k channels becomes a spatial one: [..., W, C] is arranged as [..., W * k, C / k].
class WindowFrame {
 public:
  explicit WindowFrame(const WindowGeometry& geometry);

  const WindowGeometry& geometry() const { return geometry_; }
  const KernelWindow& kernel() const { return kernel_; }

  Tensor input_to_kernel(Tensor x) const;
  Tensor input_from_kernel(Tensor x) const;
  Tensor output_to_kernel(Tensor y) const;
  Tensor output_from_kernel(Tensor y) const;

  /// The descriptor that translates this pool's winners, but for its pointers.
  kernels::WinnerIndex winner_index(kernels::WinnerIndex::Direction direction,
                                    bool batch_in_index) const;

 private:
  WindowGeometry geometry_;
  KernelWindow kernel_;
  bool is_channels_last_;
};

}  // namespace spool::detail
