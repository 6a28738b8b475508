// Ops that bring the spatial dims to a given size, one axis at a time: resizes, and adaptive and
// global pools.
#include <spool/arrange.h>
#include <spool/math.h>
#include <spool/pool.h>
#include <spool/reduce.h>
#include <spool/resize.h>

#include <algorithm>

#include "devices/kernels/resample.h"
#include "ops/shared/checks.h"
#include "ops/shared/families.h"
#include "ops/shared/layout_axes.h"

namespace spool {
namespace detail {
namespace {

/// One spatial dim's change of size.
struct AxisResize {
  int axis;
  int64_t from;
  int64_t to;
};

/// A linear map along one axis, or its adjoint; each is the other's gradient.
struct ResampleOp {
  static constexpr const char* name = "resample";
  AxisResize resize;
  kernels::ResampleFn fn;
  kernels::PixelPositions positions = {};
  bool adjoint = false;

  TensorSpec infer(Inputs inputs) const {
    Ints dims = inputs[0].shape();
    dims[resize.axis] = adjoint ? resize.from : resize.to;
    return with_shape(inputs[0].spec(), dims);
  }
  void forward(Forward& call) const {
    const Tensor& x = call.input(0);
    kernels::AxisExtents extents = kernels::extents_around(x.shape(), resize.axis, resize.axis);
    extents.length = resize.from;
    kernels::launch(call.device(), kernels::Resample{fn, x.dtype(), extents, resize.to, positions,
                                                     adjoint, data_of(x), call.output_data()});
  }
  void backward(Backward& call) const {
    call.add_gradient(0, apply_op(ResampleOp{resize, fn, positions, !adjoint}, call.take_grad()));
  }
};

/// Refuses an input of the wrong rank, or with nothing to make an output pixel from.
void require_pixels(const char* op, const LayoutAxes& layout, const Tensor& x) {
  const Ints dims = layout.dims(op, "input", x.shape());
  for (int dim = 0; dim < layout.spatial_count(); ++dim) {
    if (dims[layout.spatial(dim)] == 0) {
      fail(op, "input {} ({}) is empty along {}, so no window holds an input element", dims,
           layout.letters(), layout.letter(dim));
    }
  }
}

/// Checks `size`, and applies `step(x, resize)` to each spatial dim whose size changes, from the
/// last to the first. In that order, maxima of maxima find the first in row-major order.
template <class Step>
Tensor resize_each_axis(const char* op, Tensor x, const Ints& size, const Layout& layout_letters,
                        const Step& step) {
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
  for (int dim = layout.spatial_count() - 1; dim >= 0; --dim) {
    const int axis = layout.spatial(dim);
    if (x.dim(axis) != sizes[dim]) x = step(x, AxisResize{axis, x.dim(axis), sizes[dim]});
  }
  return x;
}

/// Element i along the axis becomes the one at `source(i)`.
template <class Source>
Tensor take_from(const Tensor& x, int axis, int64_t count, const Source& source) {
  Tensor indices = TensorAccess::allocate(count, DType::i64);
  auto* const index = static_cast<int64_t*>(TensorAccess::writable(indices));
  for (int64_t i = 0; i < count; ++i) index[i] = source(i);
  return take(x, to(std::move(indices), x.device()), axis);
}

kernels::PixelPositions pixel_positions(const AxisResize& resize, PixelAlignment alignment) {
  const auto [axis, from, to] = resize;
  if (alignment == PixelAlignment::origins) return {0, from, to};
  if (alignment == PixelAlignment::corners) return {0, from - 1, std::max<int64_t>(to - 1, 1)};
  return {from - to, 2 * from, 2 * to};
}

/// A broadcast is quicker than a lookup, and its gradient is one sum.
Tensor repeat_along(const Tensor& x, const AxisResize& resize) {
  const auto [outer, length, inner] = kernels::extents_around(x.shape(), resize.axis, resize.axis);
  Ints dims = x.shape();
  dims[resize.axis] = resize.to;
  const Tensor rows = reshape(x, {outer * length, 1, inner});
  return reshape(broadcast_to(rows, {outer * length, resize.to / length, inner}), dims);
}

Tensor nearest_along(const Tensor& x, const AxisResize& resize, PixelAlignment alignment) {
  if (resize.to % resize.from == 0 && alignment != PixelAlignment::corners) {
    return repeat_along(x, resize);
  }
  const kernels::PixelPositions positions = pixel_positions(resize, alignment);
  const int64_t half = alignment == PixelAlignment::origins ? 0 : positions.denominator / 2;
  return take_from(x, resize.axis, resize.to, [&](int64_t o) {
    return (positions.numerator(o) + half) / positions.denominator;
  });
}

/// Lays the bins end to end at one length, a short one repeating its last element. A repeat never
/// wins a max, since the original comes first.
Tensor level_bins(const Tensor& x, const AxisResize& resize) {
  if (resize.from % resize.to == 0) return x;
  // No bin is longer than this.
  const int64_t length = (resize.from + 2 * resize.to - 2) / resize.to;
  return take_from(x, resize.axis, resize.to * length, [&](int64_t i) {
    const kernels::InputRange bin = kernels::adaptive_bin(i / length, resize.from, resize.to);
    return std::min(bin.first + i % length, bin.last);
  });
}

Tensor max_of_bins_along(const Tensor& x, const AxisResize& resize) {
  const Tensor levelled = level_bins(x, resize);
  const auto [outer, length, inner] =
      kernels::extents_around(levelled.shape(), resize.axis, resize.axis);
  Ints dims = x.shape();
  dims[resize.axis] = resize.to;
  return reshape(max_pool(reshape(levelled, {outer, length, inner}),
                          {.window = length / resize.to, .layout = "NWC", .nans = Nans::propagate}),
                 dims);
}

Tensor max_of_bins(const char* op, const Tensor& x, const Ints& size, const Layout& layout) {
  require_number(op, x);
  return resize_each_axis(op, x, size, layout, max_of_bins_along);
}

}  // namespace

OpTypes resize_ops() { return op_types<ResampleOp>(); }

}  // namespace detail

Tensor resize_nearest(const Tensor& x, const Ints& output_size, const ResizeOptions& options) {
  const PixelAlignment alignment =
      options.alignment == PixelAlignment::automatic ? PixelAlignment::origins : options.alignment;
  return detail::resize_each_axis("resize_nearest", x, output_size, options.layout,
                                  [&](const Tensor& part, const detail::AxisResize& resize) {
                                    return detail::nearest_along(part, resize, alignment);
                                  });
}

Tensor resize_bilinear(const Tensor& x, const Ints& output_size, const ResizeOptions& options) {
  detail::require_float("resize_bilinear", x);
  const auto interpolate = [&](const Tensor& part, const detail::AxisResize& resize) {
    return apply_op(detail::ResampleOp{resize, kernels::ResampleFn::linear,
                                       detail::pixel_positions(resize, options.alignment)},
                    part);
  };
  return detail::resize_each_axis("resize_bilinear", x, output_size, options.layout, interpolate);
}

Tensor adaptive_avg_pool(const Tensor& x, const Ints& output_size, const LayoutOptions& options) {
  detail::require_float("adaptive_avg_pool", x);
  const auto average = [](const Tensor& part, const detail::AxisResize& resize) {
    if (resize.to == 1) return mean(part, resize.axis, {.keepdims = true});
    return apply_op(detail::ResampleOp{resize, kernels::ResampleFn::bin_average}, part);
  };
  return detail::resize_each_axis("adaptive_avg_pool", x, output_size, options.layout, average);
}

Tensor adaptive_max_pool(const Tensor& x, const Ints& output_size, const LayoutOptions& options) {
  return detail::max_of_bins("adaptive_max_pool", x, output_size, options.layout);
}

Tensor global_max_pool(const Tensor& x, const LayoutOptions& options) {
  Tensor maxima = detail::max_of_bins("global_max_pool", x, 1, options.layout);
  Ints kept;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const char letter = options.layout.letters()[axis];
    if (letter == 'N' || letter == 'C') kept.push_back(x.dim(axis));
  }
  return reshape(std::move(maxima), kept);
}

Tensor global_avg_pool(const Tensor& x, const LayoutOptions& options) {
  const char* const op = "global_avg_pool";
  detail::require_float(op, x);
  const detail::LayoutAxes layout(options.layout);
  detail::require_pixels(op, layout, x);
  Ints axes;
  for (int dim = 0; dim < layout.spatial_count(); ++dim) axes.push_back(layout.spatial(dim));
  return mean(x, axes);
}

}  // namespace spool
