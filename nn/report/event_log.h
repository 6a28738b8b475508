#pragma once

#include <filesystem>
#include <map>
#include <memory>

#include "core/fork_safe_mutex.h"
#include "io/disk/descriptor.h"
#include "nn/report/event_file.h"
#include "nn/report/metrics_state.h"

namespace spool::detail {

/// A run's folder for TensorBoard. One of Spool's files there is not empty, and has each step of a
/// name once and in order. Values are appended. One that outdates others makes a new file take the
/// old one's place, since TensorBoard's readers disagree on which of two values holds. Threads may
/// share it.
class EventLog {
 public:
  /// A process has one for each folder.
  static std::shared_ptr<EventLog> open(const std::string& folder);
  EventLog(std::filesystem::path folder, Descriptor lock);
  ~EventLog();

  void add(const std::string& name, int64_t step, double value);
  /// The run goes back to where it had recorded `known`, which takes the place of what the log has
  /// for those names. Of any other name, the next value outdates all later ones.
  void rewind(const SeriesByName& known);

 private:
  struct Point {
    float value;
    double wall_time;

    bool operator==(const Point&) const = default;
  };
  struct Curve {
    std::map<int64_t, Point> points;
    bool is_rewound = true;
  };

  std::filesystem::path path_of(int64_t generation) const;
  void read_last_file();
  void note_outdated_values();
  bool try_to_append(const ScalarEvent& event);
  void retire(int64_t generation, bool keeps_content) const;
  void write_new_file();
  void try_to_write_new_file() noexcept;

  std::filesystem::path folder_;
  Descriptor lock_;
  pid_t process_ = ::getpid();
  ForkSafeMutex mutex_;
  std::map<std::string, Curve> curves_;
  int64_t generation_ = 0;  ///< The number in the file's name, or 0 before there is one.
  Descriptor file_;         ///< Closed if the file cannot be appended to.
  bool is_untidy_ = false;
  uint64_t late_values_ = 0;
  uint64_t rewound_names_ = 0;
  bool shows_outdated_ = false;  ///< Until the run's next step.
  /// The file holds what `curves_` has lost, so it is set aside and not emptied.
  bool must_keep_file_ = false;
  bool has_kept_file_ = false;  ///< Since the last rewind.
};

}  // namespace spool::detail
