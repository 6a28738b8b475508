#include <spool/arrange.h>
#include <spool/normalize.h>
#include <spool/pool.h>

#include <algorithm>

#include "autograd/op/observer.h"
#include "devices/kernels/walk.h"
#include "ops/shared/checks.h"

namespace spool {

Tensor local_response_norm(const Tensor& x, int64_t size, const LocalResponseNormOptions& options) {
  constexpr const char* op = "local_response_norm";
  detail::require_float(op, x);
  const int axis = detail::resolve_axis(op, options.channel_axis, x.rank());
  detail::require_at_least(op, "the size", size, 1);
  detail::require_not_negative(op, "alpha", options.alpha);
  detail::require_not_negative(op, "beta", options.beta);
  detail::require_not_negative(op, "k", options.k);
  if (x.numel() == 0) return x;
  const auto [outer, channels, inner] = kernels::extents_around(x.shape(), axis, axis);
  const Margin reach(std::min(size / 2, channels - 1), std::min((size - 1) / 2, channels - 1));
  const int64_t window = reach.before + 1 + reach.after;
  const PoolOptions pool = {.window = window,
                            .strides = 1,
                            .padding = {reach},
                            .layout = inner == 1 ? Layout("WC") : Layout("NWC"),
                            .count_padding = true};
  const Tensor squares = square(x);
  // A pool is slow unless an axis follows the one that it runs along.
  Tensor means = inner == 1
                     ? transpose(avg_pool(transpose(reshape(squares, {outer, channels})), pool))
                     : avg_pool(reshape(squares, {outer, channels, inner}), pool);
  const double gain = options.alpha * static_cast<double>(window) / static_cast<double>(size);
  means = detail::as_composite("neighbours_mean", reshape(std::move(means), x.shape()), {squares},
                               "axis, before, after", axis, reach.before, reach.after);
  return x * pow(std::move(means) * gain + options.k, -options.beta);
}

}  // namespace spool
