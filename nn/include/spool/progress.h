#pragma once

#include <spool/tensor.h>

#include <cstdio>
#include <memory>

namespace SPOOL_API spool {

namespace detail {
struct ProgressState;
}

struct ProgressOptions {
  detail::NamedFields named = {};
  /// What the speed counts, as in "images/s".
  std::string unit = "samples";
  /// The steps that an earlier run has done.
  int64_t start = 0;
  /// Null shows nothing.
  std::FILE* out = stdout;
};

/// Shows the step, the loss, the speed and the time left. On a terminal it redraws one line with a
/// bar; elsewhere it prints a plain line at the first step, the last, and every five seconds.
/// Threads may share it.
class ProgressBar {
 public:
  explicit ProgressBar(int64_t total_steps, const ProgressOptions& options = {});
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  /// Ends its line, if the last step has not.
  ~ProgressBar();

  /// Counts a step that took in `samples`. `loss` has one element, and is read only to be shown.
  void advance(int64_t samples, const Tensor& loss = {});

  /// Prints a line of its own, below the bar.
  void print(std::string_view line);

 private:
  std::unique_ptr<detail::ProgressState> state_;
};

}  // namespace spool
