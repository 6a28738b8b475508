// Numbers noted during a run, saved as a table or a learning curve.
#pragma once

#include <spool/tensor.h>

#include <map>
#include <memory>

namespace SPOOL_API spool {

namespace detail {
struct MetricsState;
struct NnAccess;
}  // namespace detail

/// Named series of values by step. Copies refer to the same ones, which threads may share.
class Metrics {
 public:
  Metrics();
  // Moving copies, so that no Metrics is ever empty.
  Metrics(const Metrics&) = default;
  Metrics& operator=(const Metrics&) = default;

  /// Replaces any value that `name` has at `step`. A name must be UTF-8.
  void record(const std::string& name, int64_t step, double value);
  /// The same for a tensor of one element. It is read later, so a GPU need not stop for it,
  /// unless it goes to TensorBoard.
  void record(const std::string& name, int64_t step, const Tensor& value);

  /// The values by step. Throws if nothing has that name.
  std::map<int64_t, double> at(const std::string& name) const;

  /// From now on, each value also goes at once into `folder`, which is made if need be. A run that
  /// resumes there keeps the earlier steps, and replaces those that it records again.
  void log_to_tensorboard(const std::string& folder);

  /// A row for each step and a column for each name.
  void save_csv(const std::string& path) const;
  /// A chart for each name. Names that end alike, as "train/loss" and "test/loss" do, share one.
  void save_svg(const std::string& path) const;

 private:
  friend struct detail::NnAccess;

  std::shared_ptr<detail::MetricsState> state_;
};

}  // namespace spool
