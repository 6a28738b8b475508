// Bringing the spatial dims to a given size, one axis at a time, for resizes and adaptive pools.
#pragma once

#include <spool/arrange.h>
#include <spool/math.h>

#include "devices/kernels/resample.h"
#include "ops/shared/checks.h"
#include "ops/shared/layout_axes.h"

namespace spool::detail {

template <>
struct FieldsOf<kernels::PixelPositions> {
  SPOOL_ATTRIBUTES(start, step, denominator);
};

template <>
struct FieldsOf<kernels::ResampleFilter> {
  SPOOL_ATTRIBUTES(positions, antialias, cubic_coefficient);
};

/// One spatial dim's change of size.
struct AxisResize {
  int axis;
  int64_t from;
  int64_t to;
  SPOOL_ATTRIBUTES(axis, from, to);
};

/// A linear map along one axis, or its adjoint; each is the other's gradient.
struct ResampleOp {
  static constexpr const char* name = "resample";
  AxisResize resize;
  kernels::ResampleFn fn;
  kernels::ResampleFilter filter = {};
  bool adjoint = false;
  SPOOL_ATTRIBUTES(resize, fn, filter, adjoint);

  TensorSpec infer(Inputs inputs) const {
    Ints dims = inputs[0].shape();
    dims[resize.axis] = adjoint ? resize.from : resize.to;
    return with_shape(inputs[0].spec(), dims);
  }
  void forward(Forward& call) const {
    const Tensor& x = call.input(0);
    kernels::AxisExtents extents = kernels::extents_around(x.shape(), resize.axis, resize.axis);
    extents.length = resize.from;
    kernels::launch(call.device(), kernels::Resample{fn, x.dtype(), extents, resize.to, filter,
                                                     adjoint, data_of(x), call.output_data()});
  }
  void backward(Backward& call) const {
    call.add_gradient(0, apply_op(ResampleOp{resize, fn, filter, !adjoint}, call.take_grad()));
  }
};

/// Refuses an input of the wrong rank, or with nothing to make an output pixel from.
inline void require_pixels(const char* op, const LayoutAxes& layout, const Tensor& x) {
  const Ints dims = layout.dims(op, "input", x.shape());
  for (int dim = 0; dim < layout.spatial_count(); ++dim) {
    if (dims[layout.spatial(dim)] == 0) {
      fail(op, "input {} ({}) is empty along {}, so no window holds an input element", dims,
           layout.letters(), layout.letter(dim));
    }
  }
}

/// Checks `size`, and applies `step(x, resize)` to each spatial dim whose size changes, from the
/// last to the first. In that order, maxima of maxima find the first in row-major order. With
/// `shrinks_first`, outer dims shrink before that, which leaves less for the slow, innermost pass.
template <class Step>
Tensor resize_each_axis(const char* op, Tensor x, const Ints& size, const Layout& layout_letters,
                        const Step& step, bool shrinks_first = false) {
  const LayoutAxes layout(layout_letters);
  require_pixels(op, layout, x);
  Ints dims = x.shape();
  const Ints sizes = layout.per_spatial_dim(op, "the output size", size);
  for (int dim = 0; dim < layout.spatial_count(); ++dim) {
    int64_t& length = dims[layout.spatial(dim)];
    if (sizes[dim] < 1) fail(op, "the output size {} must be positive", size);
    if (sizes[dim] > (int64_t{1} << 59) / length) fail(op, "the output size {} is too large", size);
    length = sizes[dim];
  }
  if (x.numel() == 0) return reshape(std::move(x), dims);
  for (int dim = 0; shrinks_first && dim < layout.spatial_count(); ++dim) {
    const int axis = layout.spatial(dim);
    if (x.dim(axis) > sizes[dim]) x = step(x, AxisResize{axis, x.dim(axis), sizes[dim]});
  }
  for (int dim = layout.spatial_count() - 1; dim >= 0; --dim) {
    const int axis = layout.spatial(dim);
    if (x.dim(axis) != sizes[dim]) x = step(x, AxisResize{axis, x.dim(axis), sizes[dim]});
  }
  return x;
}

}  // namespace spool::detail
