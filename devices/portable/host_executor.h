#pragma once

#include <optional>

#include "core/memory/memory.h"
#include "devices/cpu/parallel.h"
#include "devices/kernels/index.h"
#include "devices/portable/rules/reducer.h"

namespace spool::portable {

/// Runs portable bodies on the host.
class HostExecutor {
 public:
  using Scheduler = void (*)(int64_t count, int64_t grain, cpu::RangeBody body);

  HostExecutor(detail::Memory& memory, kernels::IndexFault* fault,
               Scheduler scheduler = &on_all_threads)
      : memory_(memory), fault_(fault), scheduler_(scheduler) {}

  /// Calls `body(i)` for each i in [0, count), in any order and at once. `cost` is roughly how many
  /// elements one call touches.
  template <class Body>
  void map(int64_t count, const Body& body, int64_t cost = 1) const {
    scheduler_(count, cpu::grain_for(cost), [&body](int64_t begin, int64_t end) {
      const Body local = body;  // Stores through its pointers cannot alias a local.
      for (int64_t i = begin; i < end; ++i) local(i);
    });
  }

  /// Reduces `extents.length`, which is at least 1, by a tree whose shape depends on the extents
  /// alone. `partials` are the results of the level below.
  template <class Reducer, class Value = typename Reducer::Value>
  void reduce(const kernels::AxisExtents& extents, const Reducer& reducer,
              const Value* partials = nullptr) const {
    constexpr int64_t fan_in = 64;
    const int64_t parts = (extents.length + fan_in - 1) / fan_in;
    const kernels::AxisExtents next{extents.outer, parts, extents.inner};
    std::optional<detail::Scratch<Value>> scratch;
    Value* const totals = parts > 1 ? scratch.emplace(next.count(), memory_).data() : nullptr;
    const auto total_of_part = [=](int64_t index) {
      const int64_t inner = index % extents.inner;
      const int64_t part = index / extents.inner % parts;
      const int64_t outer = index / extents.inner / parts;
      const int64_t output = outer * extents.inner + inner;
      const auto read = [&](int64_t along) {
        const int64_t offset = (outer * extents.length + along) * extents.inner + inner;
        return partials ? partials[offset] : reducer.load(ReducePosition{offset, along, output});
      };
      Value total = read(part);
      for (int64_t along = part + parts; along < extents.length; along += parts) {
        total = reducer.combine(total, read(along));
      }
      if (totals) {
        totals[index] = total;
      } else {
        reducer.store(output, total);
      }
    };
    map(next.count(), total_of_part, totals ? fan_in : extents.length);
    if (totals) reduce(next, reducer, totals);
  }

  /// For detail::Scratch.
  detail::Memory& memory() const { return memory_; }
  /// Where a body records a refused index, unless one is there already.
  kernels::IndexFault* fault() const { return fault_; }

 private:
  static void on_all_threads(int64_t count, int64_t grain, cpu::RangeBody body) {
    cpu::parallel_for(count, grain, body);
  }

  detail::Memory& memory_;
  kernels::IndexFault* fault_;
  Scheduler scheduler_;
};

}  // namespace spool::portable
