// space_to_depth and depth_to_space: one transpose, once every block has axes of its own.
#include <spool/arrange.h>
#include <spool/shape_inference.h>

#include <algorithm>

#include "autograd/op/observer.h"
#include "ops/shared/layout_axes.h"

namespace spool {
namespace {

/// Both tensors are arrangements of the same factors. A factor below the rank is that axis without
/// its block, and rank + d is the position in the block along spatial dim d.
struct DepthFactors {
  Ints extents;
  Ints spatial_order;
  Ints deep_order;
};

DepthFactors depth_factors(const Shape& spatial, const Shape& deep, int64_t block,
                           const DepthOptions& options) {
  const detail::LayoutAxes layout(options.layout);
  const int rank = layout.rank();
  DepthFactors factors;
  for (int axis = 0; axis < rank; ++axis) {
    const bool is_channel = axis == layout.channel();
    factors.extents.push_back(is_channel ? spatial[axis] : deep[axis]);
    factors.spatial_order.push_back(axis);
    if (is_channel && options.channel_major) factors.deep_order.push_back(axis);
    for (int dim = 0; dim < layout.spatial_count(); ++dim) {
      if (axis == layout.spatial(dim)) factors.spatial_order.push_back(rank + dim);
      if (is_channel) factors.deep_order.push_back(rank + dim);
    }
    if (!is_channel || !options.channel_major) factors.deep_order.push_back(axis);
  }
  for (int dim = 0; dim < layout.spatial_count(); ++dim) factors.extents.push_back(block);
  return factors;
}

Tensor rearrange_factors(const Tensor& x, const Ints& extents, const Ints& from, const Ints& to,
                         const Shape& result) {
  if (x.numel() == 0) return reshape(x, result);
  Ints split;
  Ints permutation;
  for (int axis = 0; axis < from.size(); ++axis) {
    split.push_back(extents[from[axis]]);
    permutation.push_back(std::find(from.begin(), from.end(), to[axis]) - from.begin());
  }
  return reshape(transpose(reshape(x, split), permutation), result);
}

/// Other formats have an op for the images alone.
Tensor as_whole(const char* op, const Tensor& x, int64_t block, const DepthOptions& options,
                Tensor y) {
  if (options.layout != Layout()) return y;
  return detail::as_composite(op, std::move(y), {x}, "block, channel_major", block,
                              options.channel_major);
}

}  // namespace

Tensor space_to_depth(const Tensor& x, int64_t block, const DepthOptions& options) {
  detail::require_known("space_to_depth", detail::known(block));
  const Shape deep = infer_space_to_depth(x.shape(), block, options).to_shape();
  const DepthFactors factors = depth_factors(x.shape(), deep, block, options);
  return as_whole(
      "space_to_depth", x, block, options,
      rearrange_factors(x, factors.extents, factors.spatial_order, factors.deep_order, deep));
}

Tensor depth_to_space(const Tensor& x, int64_t block, const DepthOptions& options) {
  detail::require_known("depth_to_space", detail::known(block));
  const Shape spatial = infer_depth_to_space(x.shape(), block, options).to_shape();
  const DepthFactors factors = depth_factors(spatial, x.shape(), block, options);
  return as_whole(
      "depth_to_space", x, block, options,
      rearrange_factors(x, factors.extents, factors.deep_order, factors.spatial_order, spatial));
}

}  // namespace spool
