#include "nn/layers/running_statistics.h"

#include "core/fail.h"
#include "nn/store/store_state.h"

namespace spool::detail {

CountedBatch normalize_local_batch(Tensor x, const Tensor& scale, const Tensor& bias,
                                   const BatchNormOptions& options) {
  const int64_t count = x.numel() / std::max<int64_t>(scale.numel(), 1);
  return {batch_norm_with_statistics(std::move(x), scale, bias, options), count};
}

Tensor train_batch_norm(const Scope& scope, Tensor x, const Tensor& scale, const Tensor& bias,
                        const BatchNormOptions& options, const RunningStatistics& running) {
  auto [batch, count] = NnAccess::state(scope).normalize_batch(std::move(x), scale, bias, options);
  if (count == 1) {
    fail("BatchNorm",
         "input {} has one value for each channel, which gives no variance to train on; use a "
         "larger batch, the loader's drop_last, or Mode::eval",
         batch.y.shape());
  }
  if (count > 1) {
    const auto& means = ParameterAccess::state(running.mean);
    const auto& variances = ParameterAccess::state(running.variance);
    const HeldTogether held(std::vector{means, variances});
    const double unbiasing = static_cast<double>(count) / static_cast<double>(count - 1);
    auto [mean, variance] =
        blend_running_statistics({held[means].value, held[variances].value},
                                 {batch.mean, batch.variance}, running.momentum, unbiasing);
    held[means].set(std::move(mean));
    held[variances].set(std::move(variance));
  }
  return std::move(batch.y);
}

bool is_frozen(const Parameter& parameter) { return hold(parameter)->frozen; }

}  // namespace spool::detail
