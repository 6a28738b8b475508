// Sums and means over the ranks, as ops with gradients. A tape on each rank differentiates the sum
// of all ranks' losses with respect to that rank's copy of the parameters.
#pragma once

#include <spool/tensor.h>

#include "distributed/job.h"

namespace spool::detail {

/// The ranks must have agreed on the spec of `x`.
Tensor sum_agreed(const Job& job, Tensor x);

struct WeightedMean {
  /// Zeros if the weights all are.
  Tensor value;
  double total_weight;
};

/// These agree first, under the name `call`.
Tensor sum_over_ranks(const Job& job, const char* call, Tensor x);
WeightedMean mean_over_ranks(const Job& job, const char* call, Tensor x, double weight);

}  // namespace spool::detail
