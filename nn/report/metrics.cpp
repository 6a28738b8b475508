#include <spool/metrics.h>
#include <spool/tape.h>

#include <set>

#include "core/fail.h"
#include "core/tensor_access.h"
#include "io/disk/atomic_file.h"
#include "io/text.h"
#include "nn/report/event_log.h"
#include "nn/report/metrics_state.h"

namespace spool {
namespace {

// Bounds the device memory that unread values hold.
constexpr std::size_t most_unread_metrics = 256;

std::string csv_table(const detail::SeriesByName& all) {
  std::string table = "step";
  std::set<int64_t> steps;
  for (const auto& [name, series] : all) {
    table += ',' + detail::csv_field(name);
    for (const auto& [step, value] : series) steps.insert(step);
  }
  for (const int64_t step : steps) {
    table += fmt::format("\n{}", step);
    for (const auto& [name, series] : all) {
      table += series.contains(step) ? fmt::format(",{}", series.at(step)) : ",";
    }
  }
  return table + '\n';
}

}  // namespace

void detail::MetricsState::add(const std::string& name, int64_t step, Tensor value) {
  const std::scoped_lock lock(mutex_);
  const bool needs_no_wait = unread_.empty() && value.device().is_cpu();
  unread_.push_back({name, step, std::move(value)});
  if (needs_no_wait || log_ || unread_.size() >= most_unread_metrics) read_unread();
  if (log_) log_->add(name, step, read_.at(name).at(step));
}

void detail::MetricsState::go_back_to(SeriesByName series) {
  const std::scoped_lock lock(mutex_);
  const bool has_series = !series.empty();
  if (has_series) {
    read_ = std::move(series);
    unread_.clear();
  }
  if (log_) log_->rewind(has_series ? read_ : SeriesByName());
}

void detail::MetricsState::log_to(std::shared_ptr<EventLog> log) {
  const std::scoped_lock lock(mutex_);
  read_unread();
  log->rewind(read_);
  log_.swap(log);
}

void detail::MetricsState::read_unread() {
  for (const auto& [name, step, value] : unread_) read_[name][step] = value.item();
  unread_.clear();
}

Metrics::Metrics() : state_(std::make_shared<detail::MetricsState>()) {}

void Metrics::record(const std::string& name, int64_t step, double value) {
  record(name, step, scalar(value));
}

void Metrics::record(const std::string& name, int64_t step, const Tensor& value) {
  if (name.empty() || name == "step") {
    detail::fail("Metrics", "'{}' cannot head a column beside 'step'; choose another name", name);
  }
  if (!detail::is_utf8(name)) {
    detail::fail("Metrics", "the name '{}' could not be saved: it must be UTF-8",
                 detail::as_utf8(name));
  }
  if (step < 0 || step > detail::last_metric_step) {
    detail::fail("Metrics", "the step of '{}' is {}, but must be in [0, 2^53]", name, step);
  }
  if (value.numel() != 1) {
    detail::fail("Metrics", "'{}' needs one value, but the shape is {}; take its mean", name,
                 value.shape());
  }
  detail::TensorAccess::wait_for(value);  // One that can never be read must not be kept.
  state_->add(name, step, detach(value));
}

std::map<int64_t, double> Metrics::at(const std::string& name) const {
  return state_->with_all([&](const detail::SeriesByName& all) {
    if (!all.contains(name)) detail::fail("Metrics", "nothing was recorded as '{}'", name);
    return all.at(name);
  });
}

void Metrics::log_to_tensorboard(const std::string& folder) {
  state_->log_to(detail::EventLog::open(folder));
}

void Metrics::save_csv(const std::string& path) const {
  detail::write_atomically(path, state_->with_all(csv_table));
}

void Metrics::save_svg(const std::string& path) const {
  detail::write_atomically(path, state_->with_all(detail::draw_curves));
}

}  // namespace spool
