#include <fmt/chrono.h>
#include <spool/progress.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "core/fork_safe_mutex.h"
#include "core/settings.h"

namespace spool {
namespace {

using namespace std::chrono_literals;
using ProgressClock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

bool can_redraw(std::FILE* out) {
  // mpirun gives each rank a terminal of its own, even when its output goes to a log.
  if (std::getenv("OMPI_COMM_WORLD_SIZE")) return false;
  const char* terminal = std::getenv("TERM");
  return out && isatty(fileno(out)) && !(terminal && std::string_view(terminal) == "dumb");
}

// One less than the terminal has, since a line that wraps cannot be redrawn.
int usable_columns(std::FILE* out) {
  winsize size{};
  const bool known = ioctl(fileno(out), TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  return (known ? size.ws_col : 80) - 1;
}

// fmt's hours start again after a day, so the leading number is counted apart.
std::string clock_time(Seconds time) {
  const auto whole = std::chrono::round<std::chrono::seconds>(std::clamp(time, {}, Seconds(1e15)));
  return whole < 1h ? fmt::format("{}:{:%S}", whole / 1min, whole)
                    : fmt::format("{}:{:%M:%S}", whole / 1h, whole);
}

std::string with_bar(const std::string& text, double done, int columns) {
  const int width = std::min(24, columns - static_cast<int>(text.size()) - 3);
  if (width < 5) return text.substr(0, columns);
  const std::string filled(static_cast<int>(std::min(done, 1.0) * width), '=');
  return fmt::format("[{:<{}}] {}", filled, width, text);
}

void write_now(std::FILE* out, std::string_view text) {
  if (!out) return;
  std::fwrite(text.data(), 1, text.size(), out);
  std::fflush(out);
}

}  // namespace

struct detail::ProgressState {
  ProgressOptions options;
  int64_t total_steps;
  int64_t step = options.start;
  int64_t samples = 0;
  ProgressClock::time_point started_at = ProgressClock::now();
  ProgressClock::time_point shown_at = {};
  bool on_terminal = can_redraw(options.out);
  bool line_is_open = false;
  ForkSafeMutex mutex = {};

  void end_line() {
    if (std::exchange(line_is_open, false)) write_now(options.out, "\n");
  }

  void print(std::string_view line) {
    end_line();
    write_now(options.out, fmt::format("{}\n", line));
  }

  void show(const Tensor& loss) {
    std::string text =
        fmt::format("step {:>{}}/{}", step, std::to_string(total_steps).size(), total_steps);
    // Reading the loss waits for a GPU, so it comes before the clock.
    if (loss.defined()) text += fmt::format("  loss {:#.4g}", loss.item());
    shown_at = ProgressClock::now();
    const Seconds elapsed = std::max<Seconds>(shown_at - started_at, 1ns);
    const double speed = static_cast<double>(samples) / elapsed.count();
    const Seconds per_step = elapsed / (step - options.start);
    text += fmt::format("  {:.{}f} {}/s  ", speed, speed < 10 ? 2 : 0, options.unit);
    text += step < total_steps ? clock_time(per_step * (total_steps - step)) + " left"
                               : clock_time(elapsed) + " in all";
    if (!on_terminal) return print(text);

    const double done = static_cast<double>(step) / std::max(1.0, static_cast<double>(total_steps));
    write_now(options.out, '\r' + with_bar(text, done, usable_columns(options.out)) + "\x1b[K");
    line_is_open = true;
    if (step == total_steps) end_line();
  }
};

ProgressBar::ProgressBar(int64_t total_steps, const ProgressOptions& options)
    : state_(new detail::ProgressState{options, total_steps}) {
  detail::require_at_least("ProgressBar", "total_steps", total_steps, 0);
  detail::require_at_least("ProgressBar", "start", options.start, 0);
}

ProgressBar::~ProgressBar() { state_->end_line(); }

void ProgressBar::advance(int64_t samples, const Tensor& loss) {
  detail::require_at_least("ProgressBar", "samples", samples, 0);
  // Checked at every step, since which steps are shown depends on the clock.
  if (loss.defined() && loss.numel() != 1) {
    detail::fail("ProgressBar", "the loss needs one value, but its shape is {}; take its mean",
                 loss.shape());
  }
  detail::ProgressState& bar = *state_;
  const std::scoped_lock lock(bar.mutex);
  if (bar.step == INT64_MAX || samples > INT64_MAX - bar.samples) {
    detail::fail("ProgressBar", "it cannot count beyond 2^63 steps or samples");
  }
  ++bar.step;
  bar.samples += samples;
  const bool is_first_or_last = bar.step == bar.options.start + 1 || bar.step == bar.total_steps;
  const bool is_due = ProgressClock::now() - bar.shown_at >= (bar.on_terminal ? 100ms : 5s);
  if (bar.options.out && (is_first_or_last || is_due)) bar.show(loss);
}

void ProgressBar::print(std::string_view line) {
  const std::scoped_lock lock(state_->mutex);
  state_->print(line);
}

}  // namespace spool
