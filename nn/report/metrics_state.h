#pragma once

#include <spool/metrics.h>

#include "core/fork_safe_mutex.h"

namespace spool::detail {

class EventLog;

using Series = std::map<int64_t, double>;
using SeriesByName = std::map<std::string, Series>;

/// Up to here a double holds every step exactly.
inline constexpr int64_t last_metric_step = int64_t{1} << 53;

/// Its functions may be called from any thread.
struct MetricsState {
  void add(const std::string& name, int64_t step, Tensor value);
  /// For loading a checkpoint, which may have no metrics.
  void go_back_to(SeriesByName series);
  void log_to(std::shared_ptr<EventLog> log);

  /// Returns `use(all that was recorded)`. It waits for the devices of the unread values.
  template <class Use>
  auto with_all(const Use& use) {
    const std::scoped_lock lock(mutex_);
    read_unread();
    return use(std::as_const(read_));
  }

 private:
  struct Unread {
    std::string name;
    int64_t step;
    Tensor value;
  };

  void read_unread();

  ForkSafeMutex mutex_;
  SeriesByName read_;
  std::vector<Unread> unread_;
  std::shared_ptr<EventLog> log_;
};

/// An SVG document.
std::string draw_curves(const SeriesByName& series);

}  // namespace spool::detail
