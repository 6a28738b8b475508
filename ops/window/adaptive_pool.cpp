// Pools whose windows follow from the size of the result: adaptive and global ones.
#include <spool/pool.h>
#include <spool/reduce.h>

#include <algorithm>

#include "autograd/op/observer.h"
#include "ops/window/resample.h"

namespace spool {
namespace detail {
namespace {

/// Lays the bins end to end at one length, a short one repeating its last element. A repeat never
/// wins a max, since the original comes first.
Tensor level_bins(const Tensor& x, const AxisResize& resize) {
  if (resize.from % resize.to == 0) return x;
  // No bin is longer than this.
  const int64_t length = (resize.from + 2 * resize.to - 2) / resize.to;
  const auto source = [&](int64_t i) {
    const kernels::InputRange bin = kernels::adaptive_bin(i / length, resize.from, resize.to);
    return std::min(bin.first + i % length, bin.last);
  };
  return take(x, to(tabulate(resize.to * length, source), x.device()), resize.axis);
}

Tensor max_of_bins_along(const Tensor& x, const AxisResize& resize) {
  const Tensor levelled = level_bins(x, resize);
  const auto [outer, length, inner] =
      kernels::extents_around(levelled.shape(), resize.axis, resize.axis);
  Ints dims = x.shape();
  dims[resize.axis] = resize.to;
  const int64_t window = length / resize.to;
  Tensor maxima = max_pool(reshape(levelled, {outer, length, inner}),
                           {.window = window, .layout = "NWC", .nans = Nans::propagate});
  return as_composite("max_of_runs", reshape(std::move(maxima), dims), {levelled}, "axis, window",
                      resize.axis, window);
}

Tensor max_of_bins(const char* op, const Tensor& x, const Ints& size, const Layout& layout) {
  require_number(op, x);
  return resize_each_axis(op, x, size, layout, max_of_bins_along);
}

}  // namespace
}  // namespace detail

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
