#include "graph/blocks/schedule.h"

#include <algorithm>
#include <functional>

#include "graph/blocks/memory_use.h"

namespace spool::graph {
namespace {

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

Schedule schedule(const Outline& outline) {
  const auto is_large = [&](const Outline::Operand& x) {
    return x.has_rows && x.bytes >= outline.allowed.least_cut_bytes();
  };
  if (std::ranges::none_of(outline.operands, is_large)) return op_by_op(outline);

  const int64_t limit = outline.allowed.minds_memory
                            ? std::ranges::max(memory_by_step(outline, op_by_op(outline)))
                            : INT64_MAX;
  if (outline.allowed.reorders) {
    if (Schedule steps = reordered_within(outline, limit); !steps.empty()) return steps;
  }
  // In the order of the calls, any one group that takes too much can run op by op.
  Schedule steps = Draft(outline, find_groups(outline, /*reorders=*/false)).steps;
  const std::vector<int64_t> peaks = memory_by_step(outline, steps);
  Schedule within_limit;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (peaks[i] <= limit) {
      within_limit.push_back(std::move(steps[i]));
    } else {
      for (const int op : steps[i].ops()) within_limit.push_back({op});
    }
  }
  return within_limit;
}

}  // namespace spool::graph
