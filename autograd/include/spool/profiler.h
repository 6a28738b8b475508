// Scoped tools that watch the ops of the thread that made them.
#pragma once

#include <spool/tensor.h>

#include <map>
#include <memory>

namespace SPOOL_API spool {

namespace detail {
class OpObserver;
class OpTimer;
}  // namespace detail

/// The totals for one op on one kernel path.
struct OpProfile {
  /// Ops that `compile` fused are joined with "+".
  std::string op;
  /// The kernels that ran, such as "winograd"; empty if the op needed none.
  std::string path;
  int64_t calls = 0;
  double seconds = 0;
  /// The inputs' and outputs' sizes, over all calls.
  int64_t bytes = 0;
  /// The most memory that was live on the op's device during a call.
  int64_t peak_bytes = 0;
  /// False for an op of yours, which may share its name with a built-in one.
  bool built_in = true;
};

/// What compiled functions did. Each run of ops between two breaks has a plan.
struct CompileProfile {
  int64_t plans_made = 0;
  int64_t plans_reused = 0;
  /// Ops that ran as they were called: too small to gain from waiting, say, or on a GPU.
  int64_t eager_ops = 0;
  /// How often the waiting ops had to run before the function returned, for each cause.
  std::map<std::string, int64_t> breaks;
};

/// Times every op, forward and backward, while it exists. It waits for a GPU after each.
class Profiler {
 public:
  Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  ~Profiler();

  /// The totals so far, slowest first.
  std::vector<OpProfile> ops() const;
  CompileProfile compiled() const;

 private:
  std::unique_ptr<detail::OpTimer> timer_;
};

/// A table of the totals so far.
std::string to_string(const Profiler& profiler);

/// While it exists, the first op to give a NaN, forward or backward, throws an Error that names it.
/// So does an optimiser's step with a gradient or a result that is not finite, before it changes
/// anything. It reads every result, so it is slow.
class NanDetector {
 public:
  NanDetector();
  NanDetector(const NanDetector&) = delete;
  NanDetector& operator=(const NanDetector&) = delete;
  ~NanDetector();

 private:
  std::unique_ptr<detail::OpObserver> observer_;
};

}  // namespace spool
