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

class ReadAhead;

/// Cheap to copy, so that a batch can be made from a copy with nothing locked.
struct LoaderState {
  LoaderOptions options;
  int64_t size;
  /// The data set is either of these.
  Batch tensors = {};
  std::shared_ptr<const SampleReader> read = {};
  std::shared_ptr<ReadAhead> ahead = {};

  int64_t position = 0;
  std::shared_ptr<const EpochPlan> plan = {};
  StateMutex mutex = {};
};

/// Each use of chance has a stream of its own. Those from `first_sample_stream` on are samples'.
enum : uint8_t { order_stream, flip_stream, shift_stream, first_sample_stream };

Generator loader_generator(uint64_t seed, int64_t epoch, uint64_t stream);

/// `batch` with `change` applied to each tensor that it has.
template <class Change>
Batch map_batch(Batch batch, const Change& change) {
  for (Tensor* part : {&batch.inputs, &batch.targets}) {
    if (part->defined()) *part = change(std::move(*part));
  }
  for (auto& [name, part] : batch.named_inputs) part = change(std::move(part));
  return batch;
}

/// Flips and shifts `batch`, which holds the data set's `samples`, as `plan` says.
Batch augment(const Batch& batch, const std::vector<int64_t>& samples, const EpochPlan& plan,
              int64_t max_shift);

}  // namespace spool::detail
