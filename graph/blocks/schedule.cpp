#include "graph/blocks/schedule.h"

#include <algorithm>

namespace spool::graph {
namespace {

std::span<const int> ops_of(const Step& step) {
  return step.fused ? std::span(step.fused->ops) : std::span(&step.node, 1);
}

/// For each value, the index of the last of `parts` to read or write it.
template <class Part, class Ops>
std::vector<int> last_touches(const Outline& outline, const std::vector<Part>& parts,
                              const Ops& ops) {
  std::vector<int> last(outline.values.size(), Outline::none);
  for (int i = 0; i < std::ssize(parts); ++i) {
    for (const int op : ops(parts[i])) {
      for (const auto operands : {outline.inputs(op), outline.outputs(op)}) {
        for (const Outline::Operand& x : operands) {
          if (x.value != Outline::none) last[x.value] = i;
        }
      }
    }
  }
  return last;
}

/// The bytes of the graph's own values that are live during each step.
std::vector<int64_t> memory_by_step(const Outline& outline, const Schedule& steps) {
  std::vector<int> last = last_touches(outline, steps, ops_of);
  std::vector<int64_t> peaks(steps.size());
  int64_t live = 0;
  for (int i = 0; i < std::ssize(steps); ++i) {
    const auto dies = [&](const Outline::Operand& x) {
      return x.value != Outline::none && last[x.value] == i && !outline.values[x.value].escapes;
    };
    int64_t& peak = peaks[i] = live;
    if (const BlockLayout* layout = steps[i].fused.get()) {
      peak += 2 * layout->scratch_bytes;
      for (const BlockLayout::Buffer& buffer : layout->buffers) {
        if (buffer.kind == buffer.stored && buffer.donor == Outline::none) peak += buffer.bytes;
        if (buffer.kind == buffer.partial) peak += buffer.bytes * (layout->blocks() + 1);
      }
    } else {
      const int op = steps[i].node;
      for (const Outline::Operand& y : outline.outputs(op))
        peak += y.value == Outline::none ? 0 : y.bytes;
      const auto is_reused = [&](const Outline::Operand& x) {
        return dies(x) && outline.may_overwrite(op, x);
      };
      if (std::ranges::any_of(outline.inputs(op), is_reused)) peak -= outline.outputs(op)[0].bytes;
    }
    for (const int op : ops_of(steps[i])) {
      for (const Outline::Operand& y : outline.outputs(op))
        live += y.value == Outline::none ? 0 : y.bytes;
      for (const auto operands : {outline.inputs(op), outline.outputs(op)}) {
        for (const Outline::Operand& x : operands) {
          if (!dies(x)) continue;
          live -= outline.values[x.value].bytes;
          last[x.value] = Outline::none;
        }
      }
    }
  }
  return peaks;
}

Schedule fused_schedule(const Outline& outline, bool reorders) {
  const std::vector<Group> groups = find_groups(outline, reorders);
  const std::vector<int> last_group = last_touches(outline, groups, std::identity());
  Schedule steps;
  for (int i = 0; i < std::ssize(groups); ++i) {
    if (auto layout = lay_out(outline, groups[i], i, last_group)) {
      steps.push_back({groups[i][0], std::move(layout)});
    } else {
      for (const int op : groups[i]) steps.push_back({op});
    }
  }
  return steps;
}

}  // namespace

Schedule schedule(const Outline& outline) {
  Schedule plain(outline.ops.size());
  for (int op = 0; op < std::ssize(plain); ++op) plain[op].node = op;
  const auto is_large = [&](const Outline::Operand& x) {
    return x.has_rows && x.bytes >= 2 * outline.allowed.least_bytes;
  };
  if (std::ranges::none_of(outline.operands, is_large)) return plain;

  const int64_t limit = std::ranges::max(memory_by_step(outline, plain));
  if (outline.allowed.reorders) {
    Schedule steps = fused_schedule(outline, /*reorders=*/true);
    if (getenv("SHOW"))
      printf("limit %ld planned %ld\n", limit, std::ranges::max(memory_by_step(outline, steps)));
    if (getenv("SHOW")) { auto p = memory_by_step(outline, steps); for (size_t i = 0; i < p.size(); ++i) if (steps[i].fused) printf("%.1f %s rows %ld scratch %ld\n", p[i]/1e6, steps[i].fused->name.c_str(), steps[i].fused->block_rows, steps[i].fused->scratch_bytes); else if (p[i] > limit) printf("%.1f %s\n", p[i]/1e6, outline.ops[steps[i].node].type->name);} // DEBUG
    if (getenv("ANY")) return steps; // DEBUG
    if (std::ranges::max(memory_by_step(outline, steps)) <= limit) return steps;
  }
  // In the order of the calls, a group that takes too much can run op by op, whatever the others
  // do.
  Schedule steps = fused_schedule(outline, /*reorders=*/false);
  const std::vector<int64_t> peaks = memory_by_step(outline, steps);
  Schedule within_limit;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (peaks[i] <= limit) {
      within_limit.push_back(std::move(steps[i]));
    } else {
      for (const int op : ops_of(steps[i])) within_limit.push_back({op});
    }
  }
  return within_limit;
}

}  // namespace spool::graph
