#include "graph/blocks/memory_use.h"

#include <algorithm>
#include <functional>
#include <unordered_map>

namespace spool::graph {

std::vector<int64_t> memory_by_step(const Outline& outline, const Schedule& steps) {
  std::vector<int> last = last_touches(outline, steps, std::mem_fn(&Step::ops));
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
    for (const int op : steps[i].ops()) {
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

}  // namespace spool::graph
