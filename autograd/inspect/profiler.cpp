#include <spool/profiler.h>

#include <algorithm>
#include <chrono>
#include <map>

#include "autograd/op/observer.h"
#include "core/fail.h"
#include "core/tensor_access.h"
#include "devices/backend.h"

namespace spool {
namespace detail {

class OpTimer final : public OpObserver {
 public:
  void observe(const OpCall& call, FunctionRef<void()> run) override {
    kernels::Backend& backend = kernels::backend(call.device);
    backend.synchronize();
    backend.memory().take_recent_peak();
    const kernels::PathLog log;
    const auto start = std::chrono::steady_clock::now();
    run();
    backend.synchronize();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

    OpProfile& total = totals_[{call.type.name, distinct(log.paths()), call.type.is_built_in()}];
    ++total.calls;
    total.seconds += elapsed.count();
    for (const Tensor& x : call.inputs) total.bytes += byte_size(x.spec());
    for (const Tensor& y : call.outputs) total.bytes += byte_size(y.spec());
    total.peak_bytes = std::max(total.peak_bytes, backend.memory().take_recent_peak());
  }

  CompileProfile* compile_profile() override { return &compiled_; }

  std::vector<OpProfile> slowest_first() const {
    std::vector<OpProfile> ops;
    for (const auto& [key, total] : totals_) {
      ops.push_back(total);
      std::tie(ops.back().op, ops.back().path, ops.back().built_in) = key;
    }
    std::ranges::sort(ops, std::greater(), &OpProfile::seconds);
    return ops;
  }

 private:
  static std::string distinct(const std::vector<kernels::Path>& paths) {
    std::string joined;
    for (auto path = paths.begin(); path != paths.end(); ++path) {
      if (std::find(paths.begin(), path, std::string_view(*path)) != path) continue;
      if (!joined.empty()) joined += '+';
      joined += *path;
    }
    return joined;
  }

  std::map<std::tuple<std::string, std::string, bool>, OpProfile> totals_;
  CompileProfile compiled_;
};

}  // namespace detail

Profiler::Profiler() : timer_(std::make_unique<detail::OpTimer>()) {}

Profiler::~Profiler() = default;

std::vector<OpProfile> Profiler::ops() const { return timer_->slowest_first(); }

CompileProfile Profiler::compiled() const { return *timer_->compile_profile(); }

std::string to_string(const Profiler& profiler) {
  const std::vector<OpProfile> ops = profiler.ops();
  double seconds = 0;
  for (const OpProfile& op : ops) seconds += op.seconds;
  std::string table = fmt::format("{:<26}{:>8}{:>11}{:>7}{:>11}{:>8}{:>10}  path\n", "op", "calls",
                                  "ms", "share", "MB", "GB/s", "peak MB");
  for (const OpProfile& op : ops) {
    const double megabytes = static_cast<double>(op.bytes) / 1e6;
    std::string name = op.built_in ? op.op : op.op + " (yours)";
    if (name.size() > 26) table += std::exchange(name, "") + '\n';
    table += fmt::format("{:<26}{:>8}{:>11.3f}{:>6.1f}%{:>11.1f}{:>8.1f}{:>10.1f}  {}\n", name,
                         op.calls, op.seconds * 1e3, 100 * op.seconds / seconds, megabytes,
                         megabytes / 1e3 / op.seconds, static_cast<double>(op.peak_bytes) / 1e6,
                         op.path);
  }
  table += fmt::format("{:<34}{:>11.3f}\n", "total", seconds * 1e3);
  const auto [made, reused, eager, breaks] = profiler.compiled();
  if (made + reused + eager > 0) {
    table +=
        fmt::format("compile: {} plans made, {} reused; {} ops ran eagerly\n", made, reused, eager);
  }
  for (const auto& [cause, count] : breaks)
    table += fmt::format("{:>8} breaks: {}\n", count, cause);
  return table;
}

}  // namespace spool
