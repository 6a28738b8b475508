#include <spool/shape_inference.h>

#include "ops/window/window_geometry.h"

namespace spool {

using detail::PoolKind;
using detail::WindowGeometry;

PartialShape infer_max_pool(const PartialShape& x, const PoolOptions& options) {
  return WindowGeometry("max_pool", x, PoolKind::max, options).output_dims();
}

PartialShape infer_avg_pool(const PartialShape& x, const PoolOptions& options) {
  return WindowGeometry("avg_pool", x, PoolKind::average, options).output_dims();
}

PartialShape infer_conv(const PartialShape& x, const PartialShape& filter,
                        const ConvOptions& options) {
  return WindowGeometry("conv", x, filter, options).output_dims();
}

PartialShape infer_conv_transpose(const PartialShape& x, const PartialShape& filter,
                                  const ConvTransposeOptions& options) {
  return WindowGeometry::transposed("conv_transpose", x, filter, options).input_dims();
}

PartialShape infer_max_pool_grad(const PartialShape& x, const PartialShape& dy,
                                 const PoolOptions& options) {
  return WindowGeometry::of_gradient("max_pool_grad", x, dy, PoolKind::max, options).input_dims();
}

PartialShape infer_avg_pool_grad(const PartialShape& dy, const PartialShape& input_shape,
                                 const PoolOptions& options) {
  return WindowGeometry::of_gradient("avg_pool_grad", input_shape, dy, PoolKind::average, options)
      .input_dims();
}

PartialShape infer_conv_input_grad(const PartialShape& filter, const PartialShape& dy,
                                   const PartialShape& input_shape, const ConvOptions& options) {
  return WindowGeometry::of_gradient("conv_input_grad", input_shape, filter, dy, options)
      .input_dims();
}

PartialShape infer_conv_filter_grad(const PartialShape& x, const PartialShape& dy,
                                    const PartialShape& filter_shape, const ConvOptions& options) {
  const auto geometry =
      WindowGeometry::of_gradient("conv_filter_grad", x, filter_shape, dy, options);
  return detail::dims_of(filter_shape, geometry.layout().spatial_count() + 2);
}

}  // namespace spool
