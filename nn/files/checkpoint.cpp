// docs/checkpoints.md defines the format. A change to it needs a new version.
#include <spool/checkpoint.h>
#include <spool/safetensors.h>

#include <charconv>
#include <cstdlib>
#include <limits>
#include <set>

#include "core/fail.h"
#include "io/text.h"
#include "nn/access.h"
#include "nn/files/strict_load.h"
#include "nn/loader/loader_state.h"
#include "nn/optim/lbfgs_state.h"
#include "nn/optim/optimizer_state.h"
#include "nn/optim/weight_average_state.h"
#include "nn/report/metrics_state.h"
#include "nn/store/store_state.h"

namespace spool {

using detail::AverageState;
using detail::checkpoint_version_key;
using detail::fail;
using detail::Held;
using detail::LBFGSState;
using detail::NnAccess;
using detail::OptimizerState;
using detail::StrictReader;

namespace {

constexpr int checkpoint_version = 3;
constexpr const char* precision_key = "precision";

std::string optimizer_prefix(std::size_t index) { return fmt::format("optimizer/{}/", index); }
std::string average_prefix(std::size_t index) { return fmt::format("average/{}/", index); }
std::string loader_prefix(std::size_t index) { return fmt::format("loader/{}/", index); }

void note_settings(Metadata& settings, const std::string& prefix, const OptimizerState& state) {
  const auto note = [&](const std::string& key, const auto& value) {
    settings[prefix + key] = fmt::format("{}", value);
  };
  note("kind", state.name);
  note("schedule", detail::as_utf8(state.schedule.description()));
  note("smoothing", state.smoothing);
  note("eps", state.eps);
  note("nesterov", state.nesterov);
  note("groups", state.groups.size());
  for (std::size_t i = 0; i < state.groups.size(); ++i) {
    const std::string group = i == 0 ? "" : fmt::format("group/{}/", i);
    note(group + "learning_rate", state.groups[i].learning_rate);
    note(group + "weight_decay", state.groups[i].weight_decay);
    note(group + "momentum", state.groups[i].momentum);
  }
  for (const auto& [name, slot] : state.slots) {
    if (slot.group != 0) note("group_of/" + name, slot.group);
  }
}

void note_settings(Metadata& settings, const std::string& prefix,
                   const detail::LoaderState& state) {
  const auto note = [&](const char* key, const auto& value) {
    settings[prefix + key] = fmt::format("{}", value);
  };
  note("samples", state.size);
  note("batch_size", state.options.batch_size);
  note("shuffle", state.options.shuffle);
  note("drop_last", state.options.drop_last);
  note("flip", state.options.flip);
  note("max_shift", state.options.max_shift);
  note("seed", state.options.seed);
}

void note_settings(Metadata& settings, const std::string& prefix,
                   const WeightAverageOptions& options) {
  settings[prefix + "decay"] = fmt::format("{}", options.decay);
  settings[prefix + "warm_up"] = fmt::format("{}", options.warm_up);
  settings[prefix + "statistics"] = fmt::format("{}", options.statistics);
}

// The rest only say when a step ends.
void note_settings(Metadata& settings, const LBFGSOptions& options) {
  settings["lbfgs/learning_rate"] = fmt::format("{}", options.learning_rate);
  settings["lbfgs/history"] = fmt::format("{}", options.history);
}

template <class Handle, class State>
detail::HeldTogether<State> hold_and_copy(const std::vector<Handle>& handles,
                                          std::vector<State>& copies) {
  std::vector<std::shared_ptr<State>> shared;
  shared.reserve(handles.size());
  for (const Handle& handle : handles) shared.push_back(NnAccess::shared(handle));
  detail::HeldTogether held(shared);
  for (const auto& state : shared) copies.push_back(held[state]);
  return held;
}

/// The store's values and the optimisers' states between two steps, whichever thread takes those.
struct Snapshot {
  std::vector<ParameterStore::Entry> entries;
  std::vector<Tensor> values;
  std::vector<OptimizerState> optimizers;
  std::vector<AverageState> averages;
  std::optional<LBFGSState> lbfgs;

  Snapshot(const std::string& path, const ParameterStore& store, const CheckpointOptions& run)
      : entries(store.entries()) {
    const auto held_optimizers = hold_and_copy(run.optimizers, optimizers);
    const auto held_averages = hold_and_copy(run.averages, averages);
    std::optional<Held<LBFGSState>> held_lbfgs;
    if (run.lbfgs) lbfgs = *held_lbfgs.emplace(NnAccess::shared(*run.lbfgs));
    const bool resumes = lbfgs || !optimizers.empty() || !averages.empty() || !run.loaders.empty();
    for (const ParameterStore::Entry& entry : entries) {
      values.push_back(resumes ? detail::own_value(path, entry.parameter)
                               : entry.parameter.value());
    }
  }
};

Metadata settings_of(const ParameterStore& store, const CheckpointOptions& run) {
  const StoreOptions options = store.options();
  const bool rounds = options.precision == Precision::bf16 && options.dtype == DType::f32;
  Metadata settings = {{precision_key, rounds ? "bf16" : "f32"}};
  for (const auto& [key, value] : run.settings) {
    settings["setting/" + detail::as_utf8(key)] = detail::as_utf8(value);
  }
  for (std::size_t i = 0; i < run.optimizers.size(); ++i) {
    note_settings(settings, optimizer_prefix(i), *Held(NnAccess::shared(run.optimizers[i])));
  }
  for (std::size_t i = 0; i < run.loaders.size(); ++i) {
    note_settings(settings, loader_prefix(i), *Held(NnAccess::shared(run.loaders[i])));
  }
  for (std::size_t i = 0; i < run.averages.size(); ++i) {
    note_settings(settings, average_prefix(i), Held(NnAccess::shared(run.averages[i]))->options);
  }
  if (run.lbfgs) note_settings(settings, Held(NnAccess::shared(*run.lbfgs))->options);
  return settings;
}

// All must be about `store`.
void require_consistent(const std::string& path, const ParameterStore& store, const Snapshot& now) {
  const auto require_in_store = [&](const Parameter& parameter) {
    if (NnAccess::state(store).find(parameter.name()) == parameter) return;
    fail(path, "an optimiser updates '{}', which is not in this store; make it with a Scope",
         parameter.name());
  };
  for (const OptimizerState& optimizer : now.optimizers) {
    for (const auto& [name, slot] : optimizer.slots) require_in_store(slot.parameter);
  }
  for (const AverageState& average : now.averages) {
    if (NnAccess::shared(average.store) != NnAccess::shared(store)) {
      fail(path, "a WeightAverage follows another store");
    }
  }
  if (!now.lbfgs) return;
  if (now.lbfgs->is_stepping)
    fail(path, "L-BFGS is trying out weights; call this between its steps");
  for (const auto& [name, parameter] : now.lbfgs->parameters) require_in_store(parameter);
}

void put_optimizer(TensorMap& tensors, const std::string& prefix, const OptimizerState& state) {
  tensors[prefix + "steps"] = scalar(state.steps);
  tensors[prefix + "rate_scale"] = scalar(state.rate_scale);
  for (const auto& [name, slot] : state.slots) {
    if (slot.steps == 0) continue;
    tensors[fmt::format("{}steps/{}", prefix, name)] = scalar(slot.steps);
    if (slot.first.defined()) tensors[fmt::format("{}first/{}", prefix, name)] = slot.first;
    if (slot.second.defined()) tensors[fmt::format("{}second/{}", prefix, name)] = slot.second;
  }
}

void put_average(TensorMap& tensors, const std::string& prefix, const AverageState& state) {
  tensors[prefix + "updates"] = scalar(state.updates);
  for (const auto& [name, x] : state.averages) tensors[fmt::format("{}of/{}", prefix, name)] = x;
  for (const auto& [name, x] : state.errors) tensors[fmt::format("{}error/{}", prefix, name)] = x;
}

void put_lbfgs(TensorMap& tensors, const LBFGSState& state) {
  tensors["lbfgs/iterations"] = scalar(state.iterations);
  for (const auto& [name, parameter] : state.parameters) tensors["lbfgs/of/" + name] = scalar(true);
  for (std::size_t i = 0; i < state.history.size(); ++i) {
    tensors[fmt::format("lbfgs/move/{}", i)] = state.history[i].move;
    tensors[fmt::format("lbfgs/change/{}", i)] = state.history[i].change;
    tensors[fmt::format("lbfgs/curvature/{}", i)] = scalar(state.history[i].curvature);
  }
}

// Counted in samples, so that it means the same under another batch size.
void put_loader(TensorMap& tensors, const std::string& prefix, const DataLoader& loader) {
  const auto [epoch, batch] = std::div(loader.position(), loader.batches_per_epoch());
  tensors[prefix + "epoch"] = scalar(epoch);
  tensors[prefix + "sample"] = scalar(batch * NnAccess::shared(loader)->options.batch_size);
}

void put_metrics(TensorMap& tensors, const detail::SeriesByName& all) {
  for (const auto& [name, series] : all) {
    std::vector<double> rows;
    for (const auto& [step, value] : series) {
      rows.insert(rows.end(), {static_cast<double>(step), value});
    }
    tensors["metrics/" + name] = tensor(rows, {series.size(), 2});
  }
}

int checked_version(const std::string& path, const SafetensorsContents& file) {
  if (!file.metadata.contains(checkpoint_version_key)) {
    fail(path,
         "it holds tensors but is not a checkpoint; load plain weights with "
         "store.load(load_safetensors(path))");
  }
  const std::string& text = file.metadata.at(checkpoint_version_key);
  int version = 0;
  std::from_chars(text.data(), text.data() + text.size(), version);
  if (version < 1 || text != std::to_string(version)) {
    fail(path, "its format version '{}' is not valid", text);
  }
  if (version > checkpoint_version) {
    fail(path, "its format version {} is newer than the {} that this Spool reads; upgrade Spool",
         text, checkpoint_version);
  }
  if (version > 1 && !detail::Origin::of(file.tensors).verified) {
    fail(path, "it has no checksum, so it is damaged or another program has rewritten it");
  }
  return version;
}

// The prefixes of the settings and tensors that `run` does not ask for.
std::vector<std::string> kinds_passed_over(const CheckpointOptions& run) {
  std::vector<std::string> prefixes;
  if (run.optimizers.empty()) prefixes.emplace_back("optimizer/");
  if (run.loaders.empty()) prefixes.emplace_back("loader/");
  if (run.averages.empty()) prefixes.emplace_back("average/");
  if (!run.lbfgs) prefixes.emplace_back("lbfgs/");
  if (run.settings.empty()) prefixes.emplace_back("setting/");
  return prefixes;
}

// Before format 3, groups may lack frozen parameters. So it is enough that those which are being
// trained have the same settings.
void reconcile_groups(const StrictReader& reader, const std::string& prefix, Metadata& saved,
                      Metadata& present) {
  for (const std::string& name : reader.names_after(prefix + "steps/")) {
    const auto setting = [&](const Metadata& all, const char* key) {
      const auto group = all.find(fmt::format("{}group_of/{}", prefix, name));
      const auto found =
          all.find(group == all.end() ? prefix + key
                                      : fmt::format("{}group/{}/{}", prefix, group->second, key));
      return found == all.end() ? "" : found->second;
    };
    for (const char* key : {"learning_rate", "weight_decay", "momentum"}) {
      if (setting(saved, key) != setting(present, key) && !reader.contains("frozen/" + name))
        return;
    }
  }
  for (Metadata* all : {&saved, &present}) {
    std::erase_if(*all,
                  [&](const auto& setting) { return setting.first.starts_with(prefix + "group"); });
  }
}

void compare_settings(StrictReader& reader, Metadata saved, int version,
                      const ParameterStore& store, const CheckpointOptions& run) {
  saved.erase(checkpoint_version_key);
  for (const std::string& prefix : kinds_passed_over(run)) {
    std::erase_if(saved, [&](const auto& setting) { return setting.first.starts_with(prefix); });
  }
  Metadata present = settings_of(store, run);
  for (std::size_t i = 0; version < 3 && i < run.optimizers.size(); ++i) {
    reconcile_groups(reader, optimizer_prefix(i), saved, present);
  }
  saved.try_emplace(precision_key, "f32");
  // Without an optimiser nothing resumes, and weights serve in either precision.
  if (run.optimizers.empty() && !run.lbfgs) saved[precision_key] = present[precision_key];
  for (const auto& [key, then] : saved) present.try_emplace(key, "not set");
  for (const auto& [key, now] : present) {
    const std::string& then = saved.try_emplace(key, "not set").first->second;
    // One optimiser's moments mean nothing to another.
    const bool is_binding = key.starts_with("optimizer/") && key.ends_with("/kind");
    if (then == now || (run.allow_new_settings && !is_binding)) continue;
    reader.complain(fmt::format("{} was {} when it was saved, but is now {}",
                                key.starts_with("setting/") ? key.substr(8) : key, then, now));
  }
}

// 0 after a complaint.
template <class T>
T take_number(StrictReader& reader, const std::string& name, T limit) {
  const Tensor stored = reader.take(name, {{}, dtype_of<T>});
  const T number = stored.defined() ? stored.item<T>() : 0;
  if (number >= 0 && number <= limit) return number;
  reader.complain(fmt::format("'{}' is {} but should be in [0, {}]", name, number, limit));
  return 0;
}

bool take_flag(StrictReader& reader, const std::string& name) {
  if (!reader.contains(name)) return false;
  const Tensor flag = reader.take(name, {{}, DType::boolean});
  return flag.defined() && flag.item<bool>();
}

void take_optimizer(StrictReader& reader, const std::string& prefix, OptimizerState& state,
                    const ParameterStore& store, bool allow_new_settings) {
  state.steps = take_number(reader, prefix + "steps", detail::last_position);
  state.rate_scale = take_number(reader, prefix + "rate_scale", detail::largest_rate_scale);
  for (auto& [name, slot] : state.slots) slot = {slot.parameter, slot.group};
  for (const std::string& name : reader.names_after(prefix + "steps/")) {
    const std::optional<Parameter> found = NnAccess::state(store).find(name);
    if (!found) continue;
    const Parameter& parameter = *found;
    const auto key = [&](const char* part) { return fmt::format("{}{}{}", prefix, part, name); };
    auto& slot =
        state.slots.try_emplace(parameter.name(), detail::OptimizerSlot{parameter}).first->second;
    const TensorSpec spec = parameter.value().spec();
    slot.steps = take_number(reader, key("steps/"), detail::last_position);
    // Momentum may have been switched on or off.
    if (allow_new_settings
            ? reader.contains(key("first/"))
            : detail::has_first_moment(state.rule, state.groups[slot.group].momentum)) {
      slot.first = reader.take(key("first/"), spec);
    }
    if (detail::has_second_moment(state.rule)) slot.second = reader.take(key("second/"), spec);
  }
}

// Whether the file has no such part, which then starts afresh if that is allowed.
bool is_new_part(StrictReader& reader, const std::string& prefix, bool allow_new_settings) {
  if (!reader.names_after(prefix).empty()) return false;
  if (!allow_new_settings) {
    reader.complain(
        fmt::format("it has no '{}'; .allow_new_settings = true starts that afresh", prefix));
  }
  return true;
}

void take_average(StrictReader& reader, const std::string& prefix, AverageState& state,
                  bool allow_new_settings) {
  state = {state.store, state.options};
  if (is_new_part(reader, prefix, allow_new_settings)) return;
  state.updates = take_number(reader, prefix + "updates", detail::last_position);
  for (const auto& [name, value] : state.store.values()) {
    const std::string key = fmt::format("{}of/{}", prefix, name);
    const std::string error = fmt::format("{}error/{}", prefix, name);
    if (reader.contains(key)) state.averages[name] = reader.take(key, value.spec());
    if (reader.contains(error)) state.errors[name] = reader.take(error, value.spec());
  }
}

void take_lbfgs(StrictReader& reader, LBFGSState& state, const ParameterStore& store,
                bool allow_new_settings) {
  state = {state.options};
  if (is_new_part(reader, "lbfgs/", allow_new_settings)) return;
  state.iterations = take_number(reader, "lbfgs/iterations", detail::last_position);
  TensorSpec flat{int64_t{0}, store.options().dtype, store.options().device};
  for (const auto& [name, value] : store.values()) {
    if (!take_flag(reader, "lbfgs/of/" + name)) continue;
    state.parameters.emplace(name, store.at(name));
    flat.shape = flat.shape[0] + value.numel();
  }
  const std::size_t count = reader.names_after("lbfgs/move/").size();
  for (std::size_t i = 0; i < count; ++i) {
    state.history.push_back({reader.take(fmt::format("lbfgs/move/{}", i), flat),
                             reader.take(fmt::format("lbfgs/change/{}", i), flat),
                             take_number(reader, fmt::format("lbfgs/curvature/{}", i),
                                         std::numeric_limits<double>::max())});
  }
}

int64_t take_position(StrictReader& reader, const std::string& prefix, const DataLoader& loader) {
  const int64_t batches = loader.batches_per_epoch();
  const int64_t epoch = take_number(reader, prefix + "epoch", detail::last_position / batches - 1);
  const int64_t sample = take_number(reader, prefix + "sample", detail::last_position);
  return epoch * batches + std::min(sample / NnAccess::shared(loader)->options.batch_size, batches);
}

detail::SeriesByName take_metrics(StrictReader& reader) {
  detail::SeriesByName all;
  for (const auto& [name, rows] : reader.take_all("metrics/")) {
    bool valid = rows.dtype() == DType::f64 && rows.rank() == 2 && rows.dim(1) == 2;
    for (int64_t i = 0; valid && i < rows.numel(); i += 2) {
      const double step = rows.values<double>()[i];
      valid = step >= 0 && step <= detail::last_metric_step;
      if (valid) all[name][static_cast<int64_t>(step)] = rows.values<double>()[i + 1];
    }
    if (!valid) reader.complain(fmt::format("'metrics/{}' is not rows of step and value", name));
  }
  return all;
}

}  // namespace

void save_checkpoint(const std::string& path, const ParameterStore& store,
                     const CheckpointOptions& options) {
  const Snapshot now(path, store, options);
  require_consistent(path, store, now);
  TensorMap tensors;
  detail::Origin origin{{detail::WeightLayout::spool}};
  for (std::size_t i = 0; i < now.entries.size(); ++i) {
    const ParameterStore::Entry& entry = now.entries[i];
    origin.add(tensors["store/" + entry.parameter.name()] = now.values[i],
               detail::savable_values(entry));
    if (entry.frozen) tensors["frozen/" + entry.parameter.name()] = scalar(true);
  }
  for (std::size_t i = 0; i < options.optimizers.size(); ++i) {
    put_optimizer(tensors, optimizer_prefix(i), now.optimizers[i]);
  }
  for (std::size_t i = 0; i < options.loaders.size(); ++i) {
    put_loader(tensors, loader_prefix(i), options.loaders[i]);
  }
  for (std::size_t i = 0; i < now.averages.size(); ++i) {
    put_average(tensors, average_prefix(i), now.averages[i]);
  }
  if (now.lbfgs) put_lbfgs(tensors, *now.lbfgs);
  // Up to here, since a metric may well be NaN.
  for (const auto& [name, x] : tensors) origin.add(x, detail::Savable::no_nan);
  if (options.metrics) {
    NnAccess::state(*options.metrics).with_all([&](const auto& all) { put_metrics(tensors, all); });
  }
  std::move(origin).attach_to(tensors);
  Metadata metadata = settings_of(store, options);
  metadata[checkpoint_version_key] = std::to_string(checkpoint_version);
  save_safetensors(path, tensors, metadata);
}

void load_checkpoint(const std::string& path, ParameterStore& store,
                     const CheckpointOptions& options) {
  Snapshot next(path, store, options);
  require_consistent(path, store, next);
  next.values.clear();
  std::vector<OptimizerState>& optimizers = next.optimizers;
  SafetensorsContents file = load_safetensors_with_metadata(path);
  const int version = checked_version(path, file);

  StrictReader reader(std::move(file.tensors));
  compare_settings(reader, std::move(file.metadata), version, store, options);
  std::set<std::string> frozen;
  for (const ParameterStore::Entry& entry : store.entries()) {
    const std::string& name = entry.parameter.name();
    reader.assign(entry.parameter, "store/" + name);
    if (take_flag(reader, "frozen/" + name)) frozen.insert(name);
  }
  for (std::size_t i = 0; i < optimizers.size(); ++i) {
    take_optimizer(reader, optimizer_prefix(i), optimizers[i], store, options.allow_new_settings);
  }
  for (std::size_t i = 0; i < next.averages.size(); ++i) {
    take_average(reader, average_prefix(i), next.averages[i], options.allow_new_settings);
  }
  if (next.lbfgs) take_lbfgs(reader, *next.lbfgs, store, options.allow_new_settings);
  std::vector<int64_t> positions;
  positions.reserve(options.loaders.size());
  for (const DataLoader& loader : options.loaders) {
    positions.push_back(take_position(reader, loader_prefix(positions.size()), loader));
  }
  detail::SeriesByName series = take_metrics(reader);
  for (const std::string& prefix : kinds_passed_over(options)) reader.take_all(prefix);
  reader.finish(path);

  // Format 1 does not say what was frozen.
  if (version > 1) {
    NnAccess::state(store).for_each_under({}, [&](ParameterStore::Entry& entry) {
      entry.frozen =
          NnAccess::state(store).is_freezable(entry) && frozen.contains(entry.parameter.name());
    });
  }
  for (std::size_t i = 0; i < optimizers.size(); ++i) {
    *Held(NnAccess::shared(options.optimizers[i])) = std::move(optimizers[i]);
  }
  for (std::size_t i = 0; i < next.averages.size(); ++i) {
    const Held average(NnAccess::shared(options.averages[i]));  // Another thread may have a loan.
    average->updates = next.averages[i].updates;
    average->averages = std::move(next.averages[i].averages);
    average->errors = std::move(next.averages[i].errors);
  }
  if (options.lbfgs && next.lbfgs) *Held(NnAccess::shared(*options.lbfgs)) = std::move(*next.lbfgs);
  for (std::size_t i = 0; i < positions.size(); ++i) {
    Held(NnAccess::shared(options.loaders[i]))->position = positions[i];
  }
  if (options.metrics) NnAccess::state(*options.metrics).go_back_to(std::move(series));
}

}  // namespace spool
