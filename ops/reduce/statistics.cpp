// Reductions that are composed of other ops.
#include <spool/arrange.h>
#include <spool/math.h>
#include <spool/reduce.h>
#include <spool/tape.h>

#include <algorithm>

#include "ops/norm/batch_statistics.h"
#include "ops/shared/axis_set.h"

namespace spool {

namespace {

Tensor count_where(const char* op, const Tensor& x, bool value, const Ints& axes,
                   const ReduceOptions& options) {
  const detail::AxisSet checked(op, axes, x.rank());
  return sum(equal(detail::require_bool(op, x), value), axes, options);
}

/// x as [outer, kept, inner], where the middle axis merges those that are not in `reduced`.
Tensor around_kept_axes(Tensor x, detail::AxisSet reduced) {
  std::array<Ints, 3> axes;
  std::array<int64_t, 3> extents = {1, 1, 1};
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int group = !reduced.contains(axis) ? 1 : axes[1].empty() ? 0 : 2;
    axes[group].push_back(axis);
    extents[group] *= x.dim(axis);
  }
  Ints order;
  for (const Ints& group : axes) {
    for (const int64_t axis : group) order.push_back(axis);
  }
  if (!std::ranges::is_sorted(order)) x = transpose(x, order);
  return reshape(std::move(x), {extents[0], extents[1], extents[2]});
}

}  // namespace

Tensor any(const Tensor& x) { return any(x, detail::all_axes(x)); }

Tensor any(const Tensor& x, const Ints& axes, const ReduceOptions& options) {
  return count_where("any", x, true, axes, options) > 0;
}

Tensor all(const Tensor& x) { return all(x, detail::all_axes(x)); }

Tensor all(const Tensor& x, const Ints& axes, const ReduceOptions& options) {
  return equal(count_where("all", x, false, axes, options), 0);
}

Tensor variance(const Tensor& x) { return variance(x, detail::all_axes(x)); }

Tensor variance(const Tensor& x, const Ints& axes, const VarianceOptions& options) {
  detail::require_float("variance", x);
  detail::require_not_nan("variance", "the correction", options.correction);
  const detail::AxisSet reduced("variance", axes, x.rank());
  const auto count = static_cast<double>(reduced.extent(x.shape()));
  const double freedom = std::max(count - options.correction, 0.0);
  const Tensor biased = detail::channel_moments(around_kept_axes(x, reduced), 1)[1];
  return reshape(biased, reduced.reduced(x.shape(), options.keepdims)) /
         (count > 0 ? freedom / count : freedom);
}

Tensor logsumexp(const Tensor& x) { return logsumexp(x, detail::all_axes(x)); }

Tensor logsumexp(const Tensor& x, const Ints& axes, const ReduceOptions& options) {
  detail::require_float("logsumexp", x);
  if (detail::AxisSet("logsumexp", axes, x.rank()).extent(x.shape()) == 0)
    return log(sum(x, axes, options));
  // Any finite shift gives the same function, so it is a constant to every order of derivative.
  const Tensor largest = max(detach(x), axes, {.keepdims = true});
  const Tensor shift = where(is_finite(largest), largest, 0);
  const Tensor total = sum(exp(x - shift), axes, options);
  return log(total) + reshape(shift, total.shape());
}

}  // namespace spool
