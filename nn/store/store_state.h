#pragma once

#include <spool/normalize.h>
#include <spool/store.h>

#include <functional>
#include <optional>
#include <set>

#include "autograd/tape/parameter_access.h"
#include "core/fork_safe_mutex.h"
#include "core/function_ref.h"
#include "io/origin.h"
#include "nn/access.h"
#include "ops/norm/batch_statistics.h"

namespace spool::detail {

struct CountedBatch {
  NormalizedBatch normalized;
  int64_t count;  ///< How many values of each channel the statistics cover.
};

using BatchNormalizer = std::function<CountedBatch(Tensor x, const Tensor& scale,
                                                   const Tensor& bias, const BatchNormOptions&)>;

/// By the statistics of `x` alone.
CountedBatch normalize_local_batch(Tensor x, const Tensor& scale, const Tensor& bias,
                                   const BatchNormOptions& options);

/// The items of a map by name that `prefix` picks, by whole path segments.
template <class Map>
auto items_under(Map& items, std::string_view prefix) {
  std::vector<decltype(items.begin())> found;
  std::string stem(prefix);
  if (!stem.empty() && !stem.ends_with('.')) {
    if (const auto item = items.find(stem); item != items.end()) found.push_back(item);
    stem += '.';
  }
  for (auto item = items.lower_bound(stem); item != items.end() && item->first.starts_with(stem);) {
    found.push_back(item++);
  }
  return found;
}

/// Returns `action(arguments...)`, and blames the layer or entry at `scope` for what that throws.
auto as_layer(const Scope& scope, const auto& action, const auto&... arguments) try {
  return action(arguments...);
} catch (Error& error) {
  if (!scope.path().empty()) error.set_subject(scope.path());
  throw;
}

/// An infinity may be meant where no optimiser put it, as in a mask.
inline Savable savable_values(const ParameterStore::Entry& entry) {
  return entry.trainable && !entry.frozen ? Savable::finite : Savable::no_nan;
}

inline Tensor own_value(std::string_view subject, const Parameter& parameter) {
  const auto held = hold(parameter);
  require_own_value(subject, *held);
  return held->value;
}

/// Its functions may be called from any thread.
struct SPOOL_API StoreState {
  using Entry = ParameterStore::Entry;

  explicit StoreState(const StoreOptions& chosen) : options(chosen) {}

  /// False if the name is taken.
  bool add(const Entry& entry);
  std::optional<Parameter> find(std::string_view name) const;
  /// Visits what `prefix` picks, in the order of making and with the store locked. `visit`
  /// may change `frozen`, which the parameter itself keeps.
  void for_each_under(std::string_view prefix, FunctionRef<void(Entry&)> visit);

  /// Lets `freeze` mark an entry that is not trained, such as the running mean of a BatchNorm with
  /// nothing to train.
  void allow_freezing(const std::string& name);
  /// Only for a `visit`.
  bool is_freezable(const Entry& entry) const {
    return entry.trainable || freezable_.contains(entry.parameter.name());
  }

  const StoreOptions options;
  /// How the store's BatchNorm layers normalise in training.
  BatchNormalizer normalize_batch = normalize_local_batch;

 private:
  mutable ForkSafeMutex mutex_;
  std::vector<Entry> entries_;
  std::map<std::string, std::size_t, std::less<>> index_by_name_;
  std::set<std::string> freezable_;
};

inline Precision precision_of(const Scope& scope) {
  return NnAccess::state(scope).options.precision;
}

}  // namespace spool::detail
