// The scheduler's model of memory.
#pragma once

#include "graph/blocks/schedule.h"

namespace spool::graph {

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
std::vector<int64_t> memory_by_step(const Outline& outline, const Schedule& steps);

/// The turn at which to cut a group in two so that it takes the least memory. The second part
/// writes its results only after the first has let go of its inputs.
std::ptrdiff_t thriftiest_cut(const Outline& outline, const Group& group, int index,
                              const std::vector<int>& last_group);

}  // namespace spool::graph
