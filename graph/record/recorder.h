#pragma once

#include <optional>
#include <unordered_map>

#include "core/fork_safe_mutex.h"
#include "graph/planner.h"

namespace spool::graph {

/// Collects the ops of one compiled call, and runs them at each break. Its pending tensors share
/// it, so any thread that reads one can have it computed.
class Recorder final : public detail::OpQueue,
                       public detail::PendingWork,
                       public std::enable_shared_from_this<Recorder> {
 public:
  explicit Recorder(Planner& planner);

  bool accept(const OpType& type, const void* op, Inputs inputs, std::span<const TensorSpec> specs,
              std::span<Tensor> outputs) override;
  /// An empty cause is no break.
  void finish(std::string_view cause) override;
  /// Finishes for the last time.
  void close();

  /// Whether this thread's observers, if it has any, are all profilers.
  static bool is_only_profiled();

 private:
  /// What only the running call needs.
  struct Open {
    explicit Open(Planner& given) : planner(given) {}

    Planner& planner;
    Graph graph;
    /// The storages of inputs that were made since the graph began, and how often it holds each.
    std::unordered_map<const detail::Storage*, int64_t> fresh_inputs;
    uint64_t first_identity = 0;
    std::size_t ops_since_look = 0;
  };

  bool is_waiting(const Tensor& x) const;
  const char* reason_to_run_now(const OpType& type, Inputs inputs,
                                std::span<const TensorSpec> specs) const;
  void append(const OpType& type, const void* op, Inputs inputs, std::span<const TensorSpec> specs,
              std::span<Tensor> outputs);
  bool holds_dropped_inputs();
  void run_graph(std::string_view cause);

  detail::ForkSafeMutex mutex_;
  std::unique_ptr<Open> open_;
  const detail::OpObserver* observer_ = detail::this_thread().observer;
};

}  // namespace spool::graph
