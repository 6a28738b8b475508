#include <spool/arrange.h>
#include <spool/distributed.h>
#include <spool/math.h>
#include <spool/runtime.h>

#include <algorithm>

#include "core/settings.h"
#include "core/tensor_access.h"
#include "distributed/agreement.h"
#include "distributed/reductions.h"
#include "distributed/transport.h"
#include "nn/access.h"
#include "nn/store/store_state.h"

namespace spool {

using detail::fail;
using detail::Job;

namespace {

/// Large enough that latency no longer matters, and a small addition to a large model's memory.
constexpr int64_t bucket_bytes = int64_t{32} << 20;

/// Gradients of one dtype and device that travel as one message.
using Bucket = std::vector<Gradients::Entry>;

std::string describe_parameter(const Parameter& parameter) {
  return fmt::format("'{}' {}", parameter.name(),
                     detail::describe_for_ranks(parameter.value().spec()));
}

std::vector<Bucket> fill_buckets(const Gradients& gradients) {
  std::vector<Bucket> buckets;
  int64_t room = 0;
  TensorSpec last;
  for (const Gradients::Entry& entry : gradients) {
    const TensorSpec& spec = entry.gradient.spec();
    if (buckets.empty() || detail::byte_size(spec) > room || spec.dtype != last.dtype ||
        spec.device.is_cpu() != last.device.is_cpu()) {
      buckets.emplace_back();
      room = bucket_bytes;
    }
    buckets.back().push_back(entry);
    room -= detail::byte_size(spec);
    last = spec;
  }
  return buckets;
}

void average_bucket(const Job& job, const Bucket& bucket, Gradients& averages) {
  std::vector<Tensor> parts;
  for (const Gradients::Entry& entry : bucket) parts.push_back(flatten(entry.gradient));
  const Tensor means = detail::sum_agreed(job, concat(parts, 0)) / job.ranks;
  int64_t start = 0;
  for (const auto& [parameter, gradient] : bucket) {
    const int64_t stop = start + gradient.numel();
    averages.set(parameter, reshape(slice(means, start, stop), gradient.shape()));
    start = stop;
  }
}

void require_own_streams(const Job& job, const ParameterStore& store) {
  const std::vector<ParameterStore::Entry> entries = store.entries();
  const auto generator =
      std::ranges::find(entries, Role::random_state, &ParameterStore::Entry::role);
  auto streams = detail::gather(job.world, store.options().stream);
  std::ranges::sort(streams);
  const auto shared = std::ranges::adjacent_find(streams);
  if (generator == entries.end() || shared == streams.end()) return;
  fail("ProcessGroup",
       "'{}' would draw the same numbers on the ranks that share stream {}; make the store with "
       ".stream = group.rank()",
       generator->parameter.name(), *shared);
}

detail::CountedBatch normalize_global_batch(const Job& job, Tensor x, const Tensor& scale,
                                            const Tensor& bias, const BatchNormOptions& options) {
  const auto elements = static_cast<double>(x.numel());
  double count = 0;
  const auto average = [&](Tensor own) {
    const double own_count = elements / std::max(static_cast<double>(own.numel()), 1.0);
    detail::WeightedMean all =
        detail::mean_over_ranks(job, "a synchronised batch norm", std::move(own), own_count);
    count = all.total_weight;
    return std::move(all.value);
  };
  detail::NormalizedBatch batch =
      detail::batch_norm_of_parts(std::move(x), scale, bias, options, average);
  return {std::move(batch), static_cast<int64_t>(count)};
}

}  // namespace

ProcessGroup ProcessGroup::join() { return ProcessGroup(detail::this_job()); }

int ProcessGroup::rank() const { return job_->rank; }

int ProcessGroup::ranks() const { return job_->ranks; }

Device ProcessGroup::device(Device first) const {
  if (first.is_cpu()) return first;
  // A scheduler may show each rank only its own GPU. A missing one says why at its first use.
  const int usable = std::max(gpu_count() - first.index(), 1);
  return Device::cuda(first.index() + job_->rank_on_host % usable);
}

void ProcessGroup::broadcast(const ParameterStore& store) const {
  if (!job_->uses_mpi()) return;
  const std::vector<ParameterStore::Entry> entries = store.entries();
  std::vector<std::string> items;
  items.reserve(entries.size());
  for (const auto& entry : entries) items.push_back(describe_parameter(entry.parameter));
  const auto turn = detail::take_turn(*job_);
  detail::agree(*job_, "broadcast", items);
  require_own_streams(*job_, store);
  for (const auto& entry : entries) {
    entry.parameter.assign(detail::from_first_rank(*job_, entry.parameter.value()));
  }
}

void ProcessGroup::synchronize_batch_norm(const ParameterStore& store) const {
  if (ranks() == 1) return;
  detail::NnAccess::state(store).normalize_batch = std::bind_front(normalize_global_batch, *job_);
}

Tensor ProcessGroup::sum(Tensor x) const {
  if (!detail::is_full_float(x.dtype()) && x.dtype() != DType::i32 && x.dtype() != DType::i64) {
    fail("ProcessGroup", "sum takes dtype f32, f64, i32 or i64, not {}; convert with cast",
         x.dtype());
  }
  return detail::sum_over_ranks(*job_, "sum", std::move(x));
}

Tensor ProcessGroup::mean(Tensor x, double weight) const {
  if (!detail::is_full_float(x.dtype())) {
    fail("ProcessGroup", "mean takes dtype f32 or f64, not {}; convert with cast", x.dtype());
  }
  detail::require_not_negative("ProcessGroup", "mean's weight", weight);
  detail::WeightedMean mean = detail::mean_over_ranks(*job_, "mean", std::move(x), weight);
  if (mean.total_weight == 0) fail("ProcessGroup", "mean's weight is 0 on every rank");
  return std::move(mean.value);
}

Gradients ProcessGroup::average(Gradients gradients) const {
  for (const auto& [parameter, gradient] : gradients) {
    if (gradient.dtype() == DType::f32 || gradient.dtype() == DType::f64) continue;
    fail("ProcessGroup", "average takes gradients of dtype f32 or f64, but that of '{}' is {}",
         parameter.name(), gradient.dtype());
  }
  if (!job_->uses_mpi()) return gradients;
  std::vector<std::string> items;
  for (const auto& entry : gradients) items.push_back(describe_parameter(entry.parameter));
  const auto turn = detail::take_turn(*job_);
  detail::agree(*job_, "average", items);
  for (Bucket& bucket : fill_buckets(gradients)) {
    // Each bucket's old gradients go before the next is made.
    average_bucket(*job_, std::exchange(bucket, {}), gradients);
  }
  return gradients;
}

void ProcessGroup::barrier() const { detail::agree(*job_, "barrier"); }

}  // namespace spool
