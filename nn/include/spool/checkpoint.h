// A whole training run in one safetensors file, so that a resumed run ends with the same bits.
#pragma once

#include <spool/lbfgs.h>
#include <spool/loader.h>
#include <spool/metrics.h>
#include <spool/optimizers.h>
#include <spool/store.h>
#include <spool/weight_average.h>

namespace SPOOL_API spool {

/// What a checkpoint holds besides the store. Loading passes over a kind that is left empty here.
struct CheckpointOptions {
  detail::NamedFields named = {};
  /// Their moments, their place in the schedule, and their settings.
  std::vector<Optimizer> optimizers = {};
  /// Their position and their settings.
  std::vector<DataLoader> loaders = {};
  std::optional<Metrics> metrics = {};
  /// Whatever else must not change when the run resumes, such as flags.
  std::map<std::string, std::string> settings = {};
  /// Loads even if settings have changed, and keeps the new ones. An average or an L-BFGS that the
  /// file lacks starts afresh.
  bool allow_new_settings = false;
  /// Their values, their counts of updates, and their settings.
  std::vector<WeightAverage> averages = {};
  /// Its history and its settings.
  std::optional<LBFGS> lbfgs = {};
};

/// Atomic and durable: a kill or a full disk leaves the old file whole. So does a NaN, or an
/// infinite trainable weight, which is refused by name.
void save_checkpoint(const std::string& path, const ParameterStore& store,
                     const CheckpointOptions& options = {});

/// Restores everything, with which parameters are frozen, or else nothing: the error lists each
/// name, shape, dtype and setting that differs. A damaged file is refused by its checksum. The
/// devices and the number of ranks may differ.
void load_checkpoint(const std::string& path, ParameterStore& store,
                     const CheckpointOptions& options = {});

}  // namespace spool
