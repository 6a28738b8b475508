#include "tests/scaling/estimate.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <functional>
#include <map>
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

/// One loop, or all that an op does. Times are in ms.
struct Row {
  std::string name;
  int64_t loops = 0;
  int64_t tasks = 0;
  double longest = 0;
  double in_tasks = 0;
  double serial = 0;
  double bound = 0;   ///< With each loop at max(longest task, all tasks / cores).
  double queued = 0;  ///< With each task going to the core that is free first.

  void add(const Row& other) {
    loops += other.loops;
    tasks += other.tasks;
    longest = std::max(longest, other.longest);
    in_tasks += other.in_tasks;
    serial += other.serial;
    bound += other.bound;
    queued += other.queued;
  }

  void print() const {
    fmt::print("{:<26}{:>6}{:>8}{:>9.3f}{:>10.3f}{:>9.3f}{:>9.3f}{:>9.3f}{:>9.1f}\n", name, loops,
               tasks, longest, in_tasks, serial, bound, queued, (in_tasks + serial) / bound);
  }
};

class Timeline final : public detail::OpObserver {
 public:
  explicit Timeline(const Options& options) : options_(options) {}

  void observe(const detail::OpCall& call, detail::FunctionRef<void()> run) override {
    time(call.type.name, run);
  }

  /// What `run` spends outside loops and inner ops is serial.
  void time(const std::string& op, detail::FunctionRef<void()> run) {
    const detail::ScopedValue name(op_, op);
    const double before = accounted_;
    const double elapsed = ms_of(run);
    const double serial = elapsed - (accounted_ - before);
    ops[op].add({.name = op, .serial = serial, .bound = serial, .queued = serial});
    accounted_ = before + elapsed;
  }

  /// A task is the least that a thread would take.
  void time_loop(int64_t count, int64_t grain, cpu::RangeBody body) {
    accounted_ += ms_of([&] {
      Row loop = {.name = op_, .loops = 1};
      std::vector<double> busy(options_.cores);
      for (int64_t begin = 0; begin < count; begin += grain, ++loop.tasks) {
        const double task = ms_of([&] { body(begin, std::min(count, begin + grain)); });
        loop.longest = std::max(loop.longest, task);
        loop.in_tasks += task;
        *std::ranges::min_element(busy) += task;
      }
      loop.bound =
          options_.fork_and_join_ms + std::max(loop.longest, loop.in_tasks / options_.cores);
      loop.queued = options_.fork_and_join_ms + std::ranges::max(busy);
      ops[op_].add(loop);
      loops.push_back(loop);
    });
  }

  std::vector<Row> loops;
  std::map<std::string, Row> ops;

 private:
  Options options_;
  std::string op_;
  double accounted_ = 0;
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
  // Tasks that run one by one take longer, so the time to beat is that of whole loops.
  double one_core = HUGE_VAL;
  Row total = {.name = "total", .bound = HUGE_VAL};
  std::vector<Row> loops;
  std::vector<Row> ops;
  for (int repeat = 0; repeat < options.repeats; ++repeat) {
    one_core = std::min(one_core, ms_of(work));
    Timeline latest(options);
    const detail::ScopedValue watch(timeline, &latest);
    latest.time("(between ops)", work);
    Row sum = {.name = total.name};
    for (const auto& [name, op] : latest.ops) sum.add(op);
    if (sum.bound >= total.bound) continue;
    total = sum;
    loops = latest.loops;
    ops.clear();
    for (const auto& [name, op] : latest.ops) ops.emplace_back(op).name = name;
  }
  std::ranges::sort(ops, std::greater(), &Row::bound);

  fmt::print("{:<26}{:>6}{:>8}{:>9}{:>10}{:>9}{:>9}{:>9}{:>9}\n", "op (times in ms)", "loops",
             "tasks", "longest", "in tasks", "serial", "bound", "queued", "speed-up");
  for (const Row& row : options.lists_loops ? loops : ops) row.print();
  total.print();
  fmt::print(
      "One core takes {:.1f} ms. At {} us for each fork and join, the speed-up on {} cores is at "
      "most {:.1f}, and {:.1f} if tasks queue.\n",
      one_core, 1e3 * options.fork_and_join_ms, options.cores, one_core / total.bound,
      one_core / total.queued);
}

}  // namespace spool::scaling
