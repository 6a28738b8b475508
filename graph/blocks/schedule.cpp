#include "graph/blocks/schedule.h"

#include <algorithm>
#include <unordered_map>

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

/// How many more bytes than at the start are live during each step.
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

/// The turn at which to cut a group in two so that it takes the least memory. The second part
/// writes its results only after the first has let go of its inputs.
std::ptrdiff_t thriftiest_cut(const Outline& outline, const Group& group, int index,
                              const std::vector<int>& last_group) {
  std::unordered_map<int, int> last_turn;
  for (int turn = 0; turn < std::ssize(group); ++turn) {
    for (const Outline::Operand& x : outline.inputs(group[turn])) last_turn[x.value] = turn;
  }
  int64_t unmade = 0;
  const auto outlasts = [&](int value) {
    return outline.values[value].escapes || last_group[value] > index;
  };
  for (const int op : group) {
    for (const Outline::Operand& y : outline.outputs(op))
      unmade += y.has_rows && outlasts(y.value) ? y.bytes : 0;
  }
  int64_t made = 0;  // And still needed.
  int64_t freed = 0;
  std::pair<int64_t, std::ptrdiff_t> best = {INT64_MAX, 1};
  for (int turn = 0; turn + 1 < std::ssize(group); ++turn) {
    for (const Outline::Operand& y : outline.outputs(group[turn])) {
      if (!y.has_rows) continue;
      made += y.bytes;
      if (outlasts(y.value)) unmade -= y.bytes;
    }
    for (const Outline::Operand& x : outline.inputs(group[turn])) {
      if (!x.has_rows || outlasts(x.value) || last_turn[x.value] != turn) continue;
      last_turn[x.value] = Outline::none;
      const bool is_own = std::ranges::binary_search(group, outline.values[x.value].producer);
      is_own ? made -= x.bytes : freed += x.bytes;
    }
    best = std::min(best, {made + std::max<int64_t>(unmade - freed, 0), turn + 1});
  }
  return best.second;
}

/// The steps of some groups, and the index of each one's group.
struct Draft {
  Draft(const Outline& outline, const std::vector<Group>& groups)
      : last_group(last_touches(outline, groups, std::identity())) {
    for (int i = 0; i < std::ssize(groups); ++i) {
      if (auto layout = lay_out(outline, groups[i], i, last_group)) {
        steps.push_back({groups[i][0], std::move(layout)});
      } else {
        for (const int op : groups[i]) steps.push_back({op});
      }
      group_of_step.resize(steps.size(), i);
    }
  }

  std::vector<int> last_group;
  Schedule steps;
  std::vector<int> group_of_step;
};

/// Empty if a few rounds of cutting groups in two do not bring it within `limit`.
Schedule reordered_within(const Outline& outline, int64_t limit) {
  constexpr int most_rounds = 3;
  std::vector<Group> groups = find_groups(outline, /*reorders=*/true);
  for (int round = 0; round < most_rounds; ++round) {
    Draft draft(outline, groups);
    const std::vector<int64_t> peaks = memory_by_step(outline, draft.steps);
    if (std::ranges::max(peaks) <= limit) return std::move(draft.steps);
    std::vector<Group> parts;
    for (std::size_t step = 0; step < peaks.size(); ++step) {
      const int index = draft.group_of_step[step];
      if (step > 0 && index == draft.group_of_step[step - 1]) continue;
      const Group& group = groups[index];
      auto cut = group.end();
      if (peaks[step] > limit && draft.steps[step].fused)
        cut = group.begin() + thriftiest_cut(outline, group, index, draft.last_group);
      parts.emplace_back(group.begin(), cut);
      if (cut != group.end()) parts.emplace_back(cut, group.end());
    }
    groups = std::move(parts);
  }
  return {};
}

Schedule op_by_op(const Outline& outline) {
  Schedule steps(outline.ops.size());
  for (int op = 0; op < std::ssize(steps); ++op) steps[op].node = op;
  return steps;
}

}  // namespace

std::vector<int64_t> memory_by_op(const Outline& outline) {
  return memory_by_step(outline, op_by_op(outline));
}

Schedule schedule(const Outline& outline) {
  const auto is_large = [&](const Outline::Operand& x) {
    return x.has_rows && x.bytes >= outline.allowed.least_cut_bytes();
  };
  if (std::ranges::none_of(outline.operands, is_large)) return op_by_op(outline);

  const int64_t limit =
      outline.allowed.minds_memory ? std::ranges::max(memory_by_op(outline)) : INT64_MAX;
  if (outline.allowed.reorders) {
    if (Schedule steps = reordered_within(outline, limit); !steps.empty()) return steps;
  }
  // In the order of the calls, a group that takes too much can run op by op, whatever the others
  // do.
  Schedule steps = Draft(outline, find_groups(outline, /*reorders=*/false)).steps;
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
