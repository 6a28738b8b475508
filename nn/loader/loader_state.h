#pragma once

#include <spool/loader.h>

#include "autograd/tape/shared_state.h"

namespace spool::detail {

/// Far beyond any real run, and low enough that arithmetic on sizes and positions cannot overflow.
inline constexpr int64_t last_position = int64_t{1} << 56;

/// What chance decides for one epoch. It depends on the seed, the epoch and the data set's size.
struct EpochPlan {
  int64_t epoch;
  /// The samples in the order that they are visited; empty for their own order.
  std::vector<int64_t> order = {};
  /// By sample, and empty when not asked for: 0 or 1, and (down, right) in [0, 2 * max_shift].
  std::vector<int64_t> flips = {};
  std::vector<int64_t> shifts = {};
};

/// Cheap to copy, so that a batch can be made from a copy with nothing locked.
struct LoaderState {
  LoaderOptions options;
  int64_t size;
  /// The data set is either of these.
  Batch tensors = {};
  std::shared_ptr<const SampleReader> read = {};

  int64_t position = 0;
  std::shared_ptr<const EpochPlan> plan = {};
  StateMutex mutex = {};
};

/// Flips and shifts `batch`, which holds the data set's `samples`, as `plan` says.
Batch augment(const Batch& batch, const std::vector<int64_t>& samples, const EpochPlan& plan,
              int64_t max_shift);

}  // namespace spool::detail
