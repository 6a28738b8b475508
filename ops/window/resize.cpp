#include <spool/arrange.h>
#include <spool/resize.h>

#include <algorithm>

#include "autograd/op/observer.h"
#include "ops/shared/families.h"
#include "ops/window/resample.h"

namespace spool {
namespace detail {
namespace {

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
    return as_composite("repeat", repeat_along(x, resize), {x}, "resize", resize);
  }
  const kernels::PixelPositions positions = pixel_positions(resize, alignment);
  const int64_t half = alignment == PixelAlignment::origins ? 0 : positions.denominator / 2;
  const auto source = [&](int64_t o) {
    return (positions.numerator(o) + half) / positions.denominator;
  };
  return take(x, to(tabulate(resize.to, source), x.device()), resize.axis);
}

kernels::ResampleFilter filter_for(AxisResize resize, const ResizeOptions& options) {
  PixelAlignment alignment = options.alignment;
  if (options.antialias && alignment == PixelAlignment::corners) {
    // PyTorch takes only the step from the corners, and starts half a step in.
    resize = {resize.axis, resize.to > 1 ? resize.from - 1 : 0,
              std::max<int64_t>(resize.to - 1, 1)};
    alignment = PixelAlignment::centers;
  }
  return {pixel_positions(resize, alignment), options.antialias,
          options.cubic_coefficient.value_or(options.antialias ? -0.5 : -0.75)};
}

Tensor interpolate(const char* op, kernels::ResampleFn fn, const Tensor& x, const Ints& size,
                   const ResizeOptions& options) {
  require_float(op, x);
  const auto along = [&](const Tensor& part, const AxisResize& resize) {
    return apply_op(ResampleOp{resize, fn, filter_for(resize, options)}, part);
  };
  return resize_each_axis(op, x, size, options.layout, along, true);
}

}  // namespace

OpTypes resize_ops() { return op_types<ResampleOp>(); }

}  // namespace detail

Tensor resize_nearest(const Tensor& x, const Ints& output_size, const ResizeOptions& options) {
  if (options.antialias || options.cubic_coefficient) {
    detail::fail("resize_nearest",
                 "it has no filter, so it takes no antialias or cubic_coefficient");
  }
  const PixelAlignment alignment =
      options.alignment == PixelAlignment::automatic ? PixelAlignment::origins : options.alignment;
  return detail::resize_each_axis("resize_nearest", x, output_size, options.layout,
                                  [&](const Tensor& part, const detail::AxisResize& resize) {
                                    return detail::nearest_along(part, resize, alignment);
                                  });
}

Tensor resize_bilinear(const Tensor& x, const Ints& output_size, const ResizeOptions& options) {
  constexpr const char* op = "resize_bilinear";
  if (options.cubic_coefficient) detail::fail(op, "cubic_coefficient is for resize_bicubic");
  return detail::interpolate(op, kernels::ResampleFn::linear, x, output_size, options);
}

Tensor resize_bicubic(const Tensor& x, const Ints& output_size, const ResizeOptions& options) {
  constexpr const char* op = "resize_bicubic";
  if (const double a = options.cubic_coefficient.value_or(0); !(a >= -1 && a <= 0)) {
    detail::fail(op, "cubic_coefficient is {}, but must be in [-1, 0]", a);
  }
  return detail::interpolate(op, kernels::ResampleFn::cubic, x, output_size, options);
}

}  // namespace spool
