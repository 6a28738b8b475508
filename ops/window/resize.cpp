#include <spool/arrange.h>
#include <spool/resize.h>

#include <algorithm>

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
    return repeat_along(x, resize);
  }
  const kernels::PixelPositions positions = pixel_positions(resize, alignment);
  const int64_t half = alignment == PixelAlignment::origins ? 0 : positions.denominator / 2;
  const auto source = [&](int64_t o) {
    return (positions.numerator(o) + half) / positions.denominator;
  };
  return take(x, to(tabulate(resize.to, source), x.device()), resize.axis);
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

}  // namespace spool
