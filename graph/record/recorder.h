#pragma once

#include "core/fork_safe_mutex.h"
#include "graph/planner.h"

namespace spool::graph {

/// Collects the ops of one compiled call, and runs them at each break. Its pending tensors share
/// it, so any thread that reads one can have it computed.
class Recorder final : public detail::OpQueue,
                       public detail::PendingWork,
                       public std::enable_shared_from_this<Recorder> {
 public:
  explicit Recorder(Planner& planner) : planner_(planner) {}

  bool accept(const OpType& type, const void* op, Inputs inputs, std::span<const TensorSpec> specs,
              std::span<Tensor> outputs) override;
  /// An empty cause is no break.
  void finish(std::string_view cause) override;
  void make_room(int64_t bytes) override;
  /// Finishes for the last time.
  void close();

  /// Whether this thread's observers, if it has any, are all profilers.
  static bool is_only_profiled();

 private:
  bool is_waiting(const Tensor& x) const;
  const char* reason_to_run_now(const OpType& type, Inputs inputs,
                                std::span<const TensorSpec> specs) const;
  void append(const OpType& type, const void* op, Inputs inputs, std::span<const TensorSpec> specs,
              std::span<Tensor> outputs);
  void run_graph(std::string_view cause);

  detail::ForkSafeMutex mutex_;
  Planner& planner_;
  std::unique_ptr<Graph> graph_ = std::make_unique<Graph>();  ///< Null once it is closed.
  int small_ops_ = 0;        ///< That have waited since the last one that gains by it.
  int64_t bytes_taken_ = 0;  ///< By its thread since the graph began.
  const detail::OpObserver* observer_ = detail::this_thread().observer;
};

}  // namespace spool::graph
