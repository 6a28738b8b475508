#include <spool/arrange.h>
#include <spool/loader.h>
#include <spool/math.h>
#include <spool/tape.h>

#include <algorithm>

#include "autograd/op/dispatch.h"
#include "core/settings.h"
#include "devices/cpu/parallel.h"
#include "nn/loader/loader_state.h"

namespace spool {

using detail::fail;
using detail::Held;
using detail::LoaderState;

namespace {

// Each use of chance has a stream of its own. Those from `first_sample` on belong to samples.
constexpr uint64_t order_stream = 0;
constexpr uint64_t flip_stream = 1;
constexpr uint64_t shift_stream = 2;
constexpr uint64_t first_sample = 3;

Generator loader_generator(uint64_t seed, int64_t epoch, uint64_t stream) {
  // Epochs start far apart, since a reader may draw many times for one sample.
  const uint64_t first_draw = static_cast<uint64_t>(epoch) << 24;
  const Tensor state =
      tensor<int64_t>({static_cast<int64_t>(seed), static_cast<int64_t>(first_draw)});
  return Generator(Parameter("DataLoader", state), stream);
}

detail::EpochPlan plan_epoch(const LoaderState& state, int64_t epoch) {
  const LoaderOptions& options = state.options;
  const auto random = [&](uint64_t use) { return loader_generator(options.seed, epoch, use); };
  detail::EpochPlan plan{epoch};
  if (options.shuffle) {
    plan.order = random(order_stream).permutation(state.size).to_vector<int64_t>();
  }
  if (options.flip)
    plan.flips = random(flip_stream).integers(state.size, 0, 2).to_vector<int64_t>();
  if (options.max_shift > 0) {
    const int64_t choices = 2 * std::min(options.max_shift, detail::last_position) + 1;
    plan.shifts = random(shift_stream).integers({state.size, 2}, 0, choices).to_vector<int64_t>();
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

// This rank's samples of the next batch. The first ranks take the odd ones.
std::vector<int64_t> next_samples(const LoaderState& state) {
  const auto [start, count] = batch_extent(state, state.position);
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

Tensor take_samples(const Tensor& data, const std::vector<int64_t>& samples) {
  return data.defined() ? take(data, to(tensor(samples), data.device())) : data;
}

Tensor stack_samples(const char* what, const std::vector<Tensor>& parts,
                     const std::vector<int64_t>& samples) {
  const auto describe = [](const Tensor& x) {
    return x.defined() ? to_string(x.spec()) : "undefined";
  };
  const std::string first = describe(parts.front());
  for (std::size_t i = 1; i < parts.size(); ++i) {
    if (describe(parts[i]) == first) continue;
    fail("DataLoader", "the {} of sample {} is {}, but that of sample {} is {}; they must be alike",
         what, samples[i], describe(parts[i]), samples.front(), first);
  }
  return parts.front().defined() ? stack(parts) : Tensor();
}

Sample read_sample(const LoaderState& state, int64_t index) {
  detail::ThreadState& thread = detail::this_thread();
  const detail::ScopedValue reading(thread.reader_call, thread.next_serial());
  const Generator random =
      loader_generator(state.options.seed, state.plan->epoch, first_sample + index);
  return without_recording([&] { return (*state.read)(index, random); });
}

Batch read_samples(const LoaderState& state, const std::vector<int64_t>& samples) {
  if (samples.empty()) {
    // Only a real sample can tell an empty batch's shape.
    const auto [inputs, targets] = read_samples(state, {0});
    return {slice(inputs, 0, 0), targets.defined() ? slice(targets, 0, 0) : targets};
  }
  std::vector<Tensor> inputs(samples.size());
  std::vector<Tensor> targets(samples.size());
  cpu::parallel_for(std::ssize(samples), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      Sample sample = read_sample(state, samples[i]);
      if (!sample.input.defined()) fail("DataLoader", "sample {} has no input", samples[i]);
      inputs[i] = std::move(sample.input);
      targets[i] = std::move(sample.target);
    }
  });
  return {stack_samples("input", inputs, samples), stack_samples("target", targets, samples)};
}

Batch make_batch(const LoaderState& state) {
  const LoaderOptions& options = state.options;
  const std::vector<int64_t> samples = next_samples(state);
  Batch batch = state.read ? read_samples(state, samples)
                           : Batch{take_samples(state.tensors.inputs, samples),
                                   take_samples(state.tensors.targets, samples)};
  for (Tensor* part : {&batch.inputs, &batch.targets}) {
    if (options.device && part->defined()) *part = to(std::move(*part), *options.device);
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
    const Held state(shared);
    if (!position && state->position == taken.position + 1) --state->position;
    throw;
  }
}

std::shared_ptr<LoaderState> new_loader(int64_t size, const LoaderOptions& options) {
  detail::require_at_least("DataLoader", "the number of samples", size, 1);
  detail::require_at_least("DataLoader", "batch_size", options.batch_size, 1);
  detail::require_at_least("DataLoader", "max_shift", options.max_shift, 0);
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

int64_t count_samples(const Tensor& inputs, const Tensor& targets) {
  if (inputs.rank() == 0) fail("DataLoader", "inputs of shape [] have no axis of samples");
  if (targets.defined() && (targets.rank() == 0 || targets.dim(0) != inputs.dim(0))) {
    fail("DataLoader", "inputs {} and targets {} must have the same first dim", inputs.shape(),
         targets.shape());
  }
  return inputs.dim(0);
}

}  // namespace

DataLoader::DataLoader(const Tensor& inputs, const Tensor& targets, const LoaderOptions& options)
    : state_(new_loader(count_samples(inputs, targets), options)) {
  state_->tensors = {inputs, targets};
}

DataLoader::DataLoader(int64_t size, SampleReader read, const LoaderOptions& options)
    : state_(new_loader(size, options)) {
  if (!read) fail("DataLoader", "the function that reads samples is empty");
  state_->read = std::make_shared<const SampleReader>(std::move(read));
}

int64_t DataLoader::batches_per_epoch() const { return count_batches(*state_); }

int64_t DataLoader::position() const { return Held(state_)->position; }

void DataLoader::seek(int64_t position) {
  if (position < 0 || position > detail::last_position) {
    fail("DataLoader", "position {} is not in [0, {}]", position, detail::last_position);
  }
  Held(state_)->position = position;
}

int64_t DataLoader::last_batch_size() const {
  const Held state(state_);
  return state->position == 0 ? 0 : batch_extent(*state, state->position - 1).second;
}

Batch DataLoader::next() {
  std::optional<int64_t> position;
  return take_batch(state_, position);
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
