#include "nn/report/event_log.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <bit>
#include <chrono>
#include <set>

#include "io/disk/atomic_file.h"
#include "io/disk/input.h"

namespace spool::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view event_file_prefix = "events.out.tfevents.";

double wall_time_now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace

std::shared_ptr<EventLog> EventLog::open(const std::string& folder) try {
  static auto& mutex = *new ForkSafeMutex;
  static auto& open_logs = *new std::map<std::pair<dev_t, ino_t>, std::weak_ptr<EventLog>>;
  check_path(folder);
  fs::create_directories(folder);
  Descriptor handle(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  struct stat status = {};
  if (!handle.is_open() || ::fstat(handle.get(), &status) != 0) {
    fail_with_errno(folder, "cannot be opened");
  }

  const std::scoped_lock lock(mutex);
  std::erase_if(open_logs, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<EventLog>& known = open_logs[{status.st_dev, status.st_ino}];
  std::shared_ptr<EventLog> log = known.lock();
  if (log && log->process_ == ::getpid()) return log;
  // A file system without locks gives another error, and is used all the same.
  if (::flock(handle.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    fail(folder, "another process is logging there; give each run and each rank its own folder");
  }
  known = log = std::make_shared<EventLog>(fs::canonical(folder), std::move(handle));
  return log;
} catch (const fs::filesystem_error& error) {
  fail(folder, "cannot be a folder of logs: {}", error.code().message());
}

EventLog::EventLog(fs::path folder, Descriptor lock)
    : folder_(std::move(folder)), lock_(std::move(lock)) {
  read_last_file();
  write_new_file();
}

EventLog::~EventLog() {
  if (process_ != ::getpid()) return;
  if (is_untidy_ || shows_outdated_) try_to_write_new_file();
  ::flock(lock_.get(), LOCK_UN);  // A forked child would hold it otherwise.
}

fs::path EventLog::path_of(int64_t generation) const {
  return folder_ / fmt::format("{}{:010}.spool", event_file_prefix, generation);
}

void EventLog::read_last_file() {
  std::set<int64_t> generations;
  for (const fs::path& path : fs::directory_iterator(folder_)) {
    const int64_t number = std::atoll(path.stem().extension().string().erase(0, 1).c_str());
    if (number <= 0 || number > INT64_MAX / 2 || path != path_of(number)) continue;
    if (!fs::is_empty(path)) generations.insert(number);
  }
  if (generations.empty()) return;
  generation_ = generations.extract(std::prev(generations.end())).value();
  // A kill can leave a file beside the one that has replaced it.
  for (const int64_t older : generations) retire(older, true);
  InputFile file(path_of(generation_));
  must_keep_file_ =
      !read_events(file.read_string(file.size(), "it"), [&](const ScalarEvent& event) {
        curves_[event.name].points[event.step] = {event.value, event.wall_time};
      });
}

void EventLog::note_outdated_values() {
  must_keep_file_ |= !std::exchange(has_kept_file_, true);
  shows_outdated_ = true;
}

void EventLog::rewind(const SeriesByName& known) {
  if (process_ != ::getpid()) return;
  const std::scoped_lock lock(mutex_);
  has_kept_file_ = false;
  rewound_names_ = 0;
  for (auto& [name, curve] : curves_) {
    const auto series = known.find(name);
    curve.is_rewound = series == known.end() || series->second.empty();
    if (curve.is_rewound) continue;
    std::map<int64_t, Point> points(curve.points.begin(),
                                    curve.points.lower_bound(series->second.begin()->first));
    for (const auto& [step, value] : series->second) {
      const auto old = curve.points.find(step);
      points[step] = {static_cast<float>(value),
                      old == curve.points.end() ? wall_time_now() : old->second.wall_time};
    }
    if (std::exchange(curve.points, points) != points) note_outdated_values();
  }
  if (shows_outdated_) try_to_write_new_file();
}

void EventLog::add(const std::string& name, int64_t step, double value) {
  if (process_ != ::getpid()) return;  // The folder is the parent's.
  const ScalarEvent event{name, step, static_cast<float>(value), wall_time_now()};
  const std::scoped_lock lock(mutex_);
  auto& [points, is_rewound] = curves_[name];
  const auto later = points.lower_bound(step);
  const bool is_late = later != points.end();
  // A new file for each of many names, or of many replaced values, would take quadratic time.
  bool needs_new_file = shows_outdated_ && !is_rewound;
  if (std::exchange(is_rewound, false) && is_late) {
    points.erase(later, points.end());
    note_outdated_values();
    ++rewound_names_;
    needs_new_file = rewound_names_ < 8 || std::has_single_bit(rewound_names_);
  } else if (is_late) {
    is_untidy_ = true;
    needs_new_file |= std::has_single_bit(++late_values_);
  }
  points[step] = {event.value, event.wall_time};
  if (needs_new_file || !file_.is_open() || !try_to_append(event)) write_new_file();
}

bool EventLog::try_to_append(const ScalarEvent& event) {
  const std::string record = event_record(event);
  return ::write(file_.get(), record.data(), record.size()) == std::ssize(record);
}

void EventLog::retire(int64_t generation, bool keeps_content) const {
  const fs::path path = path_of(generation);
  const fs::path hidden_from_readers = folder_ / fmt::format("superseded.{:010}", generation);
  if (keeps_content && std::rename(path.c_str(), hidden_from_readers.c_str()) != 0) return;
  // An empty file stays, since a reader whose file has gone never looks for the next.
  const Descriptor empty(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
}

void EventLog::try_to_write_new_file() noexcept try {
  write_new_file();
} catch (const std::exception&) {
  // The old file has every value, and the next `add` tries again and reports the failure.
  file_ = Descriptor();
}

void EventLog::write_new_file() {
  file_ = Descriptor();
  const double now = wall_time_now();
  // Readers go through the files in the order of their names.
  const int64_t next = std::max(generation_ + 1, static_cast<int64_t>(now));
  std::string bytes = event_file_header(now);
  for (const auto& [name, curve] : curves_) {
    for (const auto& [step, point] : curve.points) {
      bytes += event_record({name, step, point.value, point.wall_time});
    }
  }
  write_atomically(path_of(next), bytes);
  if (generation_ > 0) retire(generation_, std::exchange(must_keep_file_, false));
  generation_ = next;
  is_untidy_ = shows_outdated_ = false;
  file_ = Descriptor(::open(path_of(next).c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
}

}  // namespace spool::detail
