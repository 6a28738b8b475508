// Batch norm in training, for the BatchNorm layer and for imported models.
#pragma once

#include <spool/normalize.h>
#include <spool/store.h>

namespace spool::detail {

struct RunningStatistics {
  Parameter mean;
  Parameter variance;
  double momentum;
};

/// Normalises by the batch, as the store of `scope` does that, and moves `running` toward it.
SPOOL_API Tensor train_batch_norm(const Scope& scope, Tensor x, const Tensor& scale,
                                  const Tensor& bias, const BatchNormOptions& options,
                                  const RunningStatistics& running);

SPOOL_API bool is_frozen(const Parameter& parameter);

}  // namespace spool::detail
