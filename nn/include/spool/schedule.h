// How the learning rate changes over a run. Schedules count optimiser steps, not epochs.
#pragma once

#include <spool/error.h>

#include <cstdint>
#include <functional>

namespace SPOOL_API spool {

/// The factor on the learning rate at each step, counted from 0. It has no state of its own.
class Schedule {
 public:
  /// Always 1.
  Schedule() = default;
  /// A checkpoint keeps `description`, and refuses to resume under a different one.
  Schedule(std::string description, std::function<double(int64_t step)> factor);

  double operator()(int64_t step) const { return factor_ ? factor_(step) : 1; }
  const std::string& description() const& { return description_; }
  std::string description() const&& { return description_; }

 private:
  std::string description_ = "constant";
  std::function<double(int64_t)> factor_;
};

/// The shape of a rise or a fall.
enum class Anneal : uint8_t { cosine, linear };

struct OneCycleOptions {
  detail::NamedFields named = {};
  /// The share of the steps that the rise takes.
  double warm_up = 0.3;
  Anneal anneal = Anneal::cosine;
  double initial_factor = 1.0 / 25;
  double final_factor = 1.0 / 25e4;
};

/// Rises to 1, falls until the last step, and stays there. This is PyTorch's OneCycleLR with
/// `cycle_momentum=False`.
Schedule one_cycle(int64_t total_steps, const OneCycleOptions& options = {});

/// Half a cosine from 1 down to `final_factor` at `total_steps`, where it stays.
Schedule cosine_decay(int64_t total_steps, double final_factor = 0);

/// Starts at 1, and is multiplied by `factor` every `period` steps.
Schedule step_decay(int64_t period, double factor = 0.1);

/// Climbs evenly to where `then` begins over `steps` steps, and follows it from there.
Schedule warm_up(int64_t steps, const Schedule& then = {});

}  // namespace spool
