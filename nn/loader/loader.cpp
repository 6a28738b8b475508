#include <spool/arrange.h>
#include <spool/loader.h>
#include <spool/math.h>
#include <spool/tape.h>

#include <algorithm>

#include "autograd/op/dispatch.h"
#include "core/settings.h"
#include "nn/loader/loader_state.h"
#include "nn/loader/read_ahead.h"

namespace spool {

using detail::fail;
using detail::Held;
using detail::LoaderState;
using detail::Reading;

namespace {

detail::EpochPlan plan_epoch(const LoaderState& state, int64_t epoch) {
  const LoaderOptions& options = state.options;
  const auto random = [&](uint64_t use) {
    return detail::loader_generator(options.seed, epoch, use);
  };
  detail::EpochPlan plan{epoch};
  if (options.shuffle) {
    plan.order = random(detail::order_stream).permutation(state.size).to_vector<int64_t>();
  }
  if (options.flip)
    plan.flips = random(detail::flip_stream).integers(state.size, 0, 2).to_vector<int64_t>();
  if (options.max_shift > 0) {
    const int64_t choices = 2 * std::min(options.max_shift, detail::last_position) + 1;
    plan.shifts =
        random(detail::shift_stream).integers({state.size, 2}, 0, choices).to_vector<int64_t>();
  }
  return plan;
}

int64_t count_batches(const LoaderState& state) {
  const bool has_remainder = state.size % state.options.batch_size != 0;
  return state.size / state.options.batch_size + (has_remainder && !state.options.drop_last);
}

// Where the batch at `position` starts in its epoch's order, and how many samples it has.
std::pair<int64_t, int64_t> batch_extent(const LoaderState& state, int64_t position) {
  const int64_t start = position % count_batches(state) * state.options.batch_size;
  return {start, std::min(state.options.batch_size, state.size - start)};
}

// This rank's samples of the batch at `position`. The first ranks take the odd ones.
std::vector<int64_t> samples_at(const LoaderState& state, int64_t position) {
  const auto [start, count] = batch_extent(state, position);
  const int64_t rank = state.options.rank;
  const int64_t each = count / state.options.ranks;
  const int64_t odd = count % state.options.ranks;
  int64_t place = start + rank * each + std::min(rank, odd);
  std::vector<int64_t> samples(each + (rank < odd));
  for (int64_t& sample : samples) {
    sample = state.plan->order.empty() ? place : state.plan->order[place];
    ++place;
  }
  return samples;
}

std::shared_ptr<Reading> reading_at(const LoaderState& state, int64_t position) {
  return std::make_shared<Reading>(state.read, state.options.seed, state.plan->epoch,
                                   samples_at(state, position));
}

Batch read_batch(const LoaderState& state) {
  const int64_t batches = count_batches(state);
  const int64_t left_of_epoch = batches - 1 - state.position % batches;
  const int64_t last = state.position + std::min(state.options.read_ahead, left_of_epoch);
  return state.ahead->take(state.position, last,
                           [&](int64_t position) { return reading_at(state, position); });
}

Batch make_batch(const LoaderState& state) {
  const LoaderOptions& options = state.options;
  const std::vector<int64_t> samples = samples_at(state, state.position);
  const auto take_samples = [&](const Tensor& x) {
    return take(x, to(tensor(samples), x.device()));
  };
  Batch batch = state.read ? read_batch(state) : detail::map_batch(state.tensors, take_samples);
  if (options.device) {
    batch = detail::map_batch(std::move(batch),
                              [&](Tensor x) { return to(std::move(x), *options.device); });
  }
  if (!options.flip && options.max_shift == 0) return batch;
  return detail::augment(batch, samples, *state.plan, options.max_shift);
}

/// The batch at `position`. Without one it is the next, whose position the loader then moves past.
Batch take_batch(const std::shared_ptr<LoaderState>& shared, std::optional<int64_t>& position) {
  // Else fusion would depend on which thread reads a sample, and on when an epoch is planned.
  const detail::OpsAtOnce at_once("a batch was loaded");
  const LoaderState taken = [&] {
    const Held state(shared);
    const int64_t wanted = position.value_or(state->position);
    const int64_t epoch = wanted / count_batches(*state);
    if (!state->plan || state->plan->epoch != epoch) {
      state->plan = std::make_shared<const detail::EpochPlan>(plan_epoch(*state, epoch));
    }
    if (state->ahead && state->ahead->is_forked()) state->ahead = detail::ReadAhead::make();
    LoaderState copy = *state;
    copy.position = wanted;
    if (!position) ++state->position;
    return copy;
  }();
  try {
    Batch batch = without_recording([&] { return make_batch(taken); });
    position = taken.position;
    return batch;
  } catch (...) {
    if (taken.ahead) taken.ahead->stop();
    const Held state(shared);
    if (!position && state->position == taken.position + 1) --state->position;
    throw;
  }
}

void stop_reading_ahead(LoaderState& state) {
  std::unique_lock lock(state.mutex);
  const std::shared_ptr<detail::ReadAhead> ahead = state.ahead;
  lock.unlock();
  if (ahead) ahead->stop();
}

std::shared_ptr<LoaderState> new_loader(int64_t size, const LoaderOptions& options) {
  detail::require_at_least("DataLoader", "the number of samples", size, 1);
  detail::require_at_least("DataLoader", "batch_size", options.batch_size, 1);
  detail::require_at_least("DataLoader", "max_shift", options.max_shift, 0);
  detail::require_at_least("DataLoader", "read_ahead", options.read_ahead, 0);
  if (size > detail::last_position) fail("DataLoader", "{} samples are too many", size);
  if (options.rank < 0 || options.rank >= options.ranks) {
    fail("DataLoader", "rank {} is not one of {} ranks", options.rank, options.ranks);
  }
  if (options.drop_last && size < options.batch_size) {
    fail("DataLoader", "drop_last leaves no batch, as there are {} samples and batch_size is {}",
         size, options.batch_size);
  }
  return std::make_shared<LoaderState>(LoaderState{options, size});
}

int64_t count_samples(const Batch& all) {
  const bool has_only_names = !all.inputs.defined() && !all.named_inputs.empty();
  const Tensor& first = has_only_names ? all.named_inputs.begin()->second : all.inputs;
  if (first.rank() == 0) fail("DataLoader", "inputs of shape [] have no axis of samples");
  const auto check = [&](const std::string& what, const Tensor& other) {
    if (other.rank() > 0 && other.dim(0) == first.dim(0)) return;
    fail("DataLoader", "inputs {} and {} {} must have the same first dim", first.shape(), what,
         other.shape());
  };
  if (all.targets.defined()) check("targets", all.targets);
  for (const auto& [name, inputs] : all.named_inputs) check('\'' + name + '\'', inputs);
  return first.dim(0);
}

}  // namespace

Generator detail::loader_generator(uint64_t seed, int64_t epoch, uint64_t stream) {
  // Epochs start far apart, since a reader may draw many times for one sample.
  const uint64_t first_draw = static_cast<uint64_t>(epoch) << 24;
  const Tensor state =
      tensor<int64_t>({static_cast<int64_t>(seed), static_cast<int64_t>(first_draw)});
  return Generator(Parameter("DataLoader", state), stream);
}

Tensor Batch::operator[](const std::string& name) const {
  if (named_inputs.contains(name)) return named_inputs.at(name);
  fail("Batch", "it has no input named '{}'; its names are {}", name,
       detail::names_of(named_inputs));
}

DataLoader::DataLoader(const Tensor& inputs, const Tensor& targets, const LoaderOptions& options)
    : DataLoader(Batch{inputs, targets}, options) {}

DataLoader::DataLoader(const Batch& all_samples, const LoaderOptions& options)
    : state_(new_loader(count_samples(all_samples), options)) {
  state_->tensors = all_samples;
}

DataLoader::DataLoader(int64_t size, SampleReader read, const LoaderOptions& options)
    : state_(new_loader(size, options)) {
  if (!read) fail("DataLoader", "the function that reads samples is empty");
  state_->read = std::make_shared<const SampleReader>(std::move(read));
  state_->ahead = detail::ReadAhead::make();
}

int64_t DataLoader::batches_per_epoch() const { return count_batches(*state_); }

int64_t DataLoader::position() const { return Held(state_)->position; }

void DataLoader::seek(int64_t position) {
  if (position < 0 || position > detail::last_position) {
    fail("DataLoader", "position {} is not in [0, {}]", position, detail::last_position);
  }
  Held(state_)->position = position;
  stop_reading_ahead(*state_);
}

int64_t DataLoader::last_batch_size() const {
  const Held state(state_);
  return state->position == 0 ? 0 : batch_extent(*state, state->position - 1).second;
}

Batch DataLoader::next() {
  std::optional<int64_t> position;
  return take_batch(state_, position);
}

DataLoader::Iterator DataLoader::begin() {
  stop_reading_ahead(*state_);
  // The iterator and its copies share this handle, so the last of them ends the loop.
  return {{state_.get(), [shared = state_](LoaderState*) { stop_reading_ahead(*shared); }},
          epoch()};
}

Batch DataLoader::Iterator::operator*() const { return take_batch(state_, taken_); }

DataLoader::Iterator& DataLoader::Iterator::operator++() {
  // A batch that was passed over counts as handed out.
  if (!taken_) ++Held(state_)->position;
  taken_.reset();
  return *this;
}

bool DataLoader::Iterator::is_done() const {
  return !taken_ && Held(state_)->position / count_batches(*state_) != epoch_;
}

}  // namespace spool
