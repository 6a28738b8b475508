#include "tests/scaling/estimate.h"

#include <fmt/format.h>
#include <spool/profiler.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <functional>
#include <numeric>
#include <string>
#include <vector>

#include "autograd/op/observer.h"
#include "devices/cpu/parallel.h"

namespace spool::scaling {
namespace {

double ms_of(detail::FunctionRef<void()> action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

/// The tasks of one parallel loop, or the serial time of one op. Times are in ms.
struct Stretch {
  std::string op;
  std::vector<double> tasks = {};
  double serial = 0;

  /// Keeps the shorter of each two times, since the machine's other work only ever adds to them.
  void keep_least(const Stretch& earlier) {
    if (op != earlier.op || tasks.size() != earlier.tasks.size()) return;
    serial = std::min(serial, earlier.serial);
    for (size_t i = 0; i < tasks.size(); ++i) tasks[i] = std::min(tasks[i], earlier.tasks[i]);
  }
};

struct Row {
  int64_t loops = 0;
  int64_t tasks = 0;
  double longest = 0;
  double in_tasks = 0;
  double serial = 0;
  double bound = 0;   ///< With each loop at max(longest task, all tasks / cores).
  double queued = 0;  ///< With each task going to the core that is free first.

  void add(const Stretch& stretch, const Options& options) {
    serial += stretch.serial;
    bound += stretch.serial;
    queued += stretch.serial;
    if (stretch.tasks.empty()) return;
    std::vector<double> busy(options.cores);
    for (const double task : stretch.tasks) *std::ranges::min_element(busy) += task;
    const double sum = std::reduce(busy.begin(), busy.end());
    ++loops;
    tasks += std::ssize(stretch.tasks);
    longest = std::max(longest, std::ranges::max(stretch.tasks));
    in_tasks += sum;
    bound +=
        options.fork_and_join_ms + std::max(std::ranges::max(stretch.tasks), sum / options.cores);
    queued += options.fork_and_join_ms + std::ranges::max(busy);
  }

  void print(const std::string& name) const {
    fmt::print("{:>6}{:>8}{:>9.3f}{:>10.3f}{:>9.3f}{:>9.3f}{:>9.3f}{:>9.1f}  {}\n", loops, tasks,
               longest, in_tasks, serial, bound, queued, (in_tasks + serial) / bound, name);
  }
};

class Timeline final : public detail::OpObserver {
 public:
  void observe(const detail::OpCall& call, detail::FunctionRef<void()> run) override {
    time(call.type.name, run);
  }

  /// Without one, `compile` would give way to eager execution.
  CompileProfile* compile_profile() override { return &compiled_; }

  /// What `run` spends outside loops and inner ops is serial.
  void time(const char* op, detail::FunctionRef<void()> run) {
    const detail::ScopedValue name(op_, op);
    const double before = accounted_;
    accounted_ = before + ms_of([&] {
                   const double elapsed = ms_of(run);
                   stretches.push_back({.op = op, .serial = elapsed - (accounted_ - before)});
                 });
  }

  /// A task is the least that a thread would take.
  void time_loop(int64_t count, int64_t grain, cpu::RangeBody body) {
    accounted_ += ms_of([&] {
      Stretch loop = {op_};
      for (int64_t begin = 0; begin < count; begin += grain) {
        loop.tasks.push_back(ms_of([&] { body(begin, std::min(count, begin + grain)); }));
      }
      stretches.push_back(std::move(loop));
    });
  }

  std::vector<Stretch> stretches;

 private:
  const char* op_ = "";
  double accounted_ = 0;
  CompileProfile compiled_;
};

/// Null inside a task, whose own loops count as part of it.
Timeline* timeline = nullptr;

}  // namespace

void stand_in_for_threads(int64_t count, int64_t grain, cpu::RangeBody body) asm(
    "__wrap__ZN5spool3cpu15run_in_parallelEllNS_6detail11FunctionRefIFvllEEE");

void stand_in_for_threads(int64_t count, int64_t grain, cpu::RangeBody body) {
  Timeline* const watching = timeline;
  if (!watching || cpu::WorkingAlone::is_on()) return body(0, count);
  const detail::ScopedValue inside(timeline, nullptr);
  watching->time_loop(count, grain, body);
}

void print_estimate(detail::FunctionRef<void()> work, const Options& options) {
  work();
  double one_core = HUGE_VAL;
  std::vector<Stretch> stretches;
  for (int repeat = 0; repeat < options.repeats; ++repeat) {
    one_core = std::min(one_core, ms_of(work));
    Timeline latest;
    const detail::ScopedValue watch(timeline, &latest);
    latest.time("(between ops)", work);
    for (size_t i = 0; i < std::min(stretches.size(), latest.stretches.size()); ++i) {
      latest.stretches[i].keep_least(stretches[i]);
    }
    stretches = latest.stretches;
  }

  Row total;
  std::vector<std::pair<std::string, Row>> rows;
  for (const Stretch& stretch : stretches) {
    total.add(stretch, options);
    if (options.lists_loops && stretch.tasks.empty()) continue;
    auto row = std::ranges::find_if(rows, [&](const auto& r) { return r.first == stretch.op; });
    if (row == rows.end() || options.lists_loops) row = rows.insert(rows.end(), {stretch.op, {}});
    row->second.add(stretch, options);
  }
  std::ranges::sort(rows, std::greater(), [](const auto& row) { return row.second.bound; });
  fmt::print("{:>6}{:>8}{:>9}{:>10}{:>9}{:>9}{:>9}{:>9}  op (times in ms)\n", "loops", "tasks",
             "longest", "in tasks", "serial", "bound", "queued", "speed-up");
  for (const auto& [name, row] : rows) row.print(name);
  total.print("total");
  // Tasks that run one by one may take longer than whole loops, which must not count as a gain.
  one_core = std::min(one_core, total.in_tasks + total.serial);
  fmt::print(
      "One core takes {:.1f} ms. At {} us for each fork and join, the speed-up on {} cores is at "
      "most {:.1f}, and {:.1f} if tasks queue.\n",
      one_core, 1e3 * options.fork_and_join_ms, options.cores, one_core / total.bound,
      one_core / total.queued);
}

}  // namespace spool::scaling
