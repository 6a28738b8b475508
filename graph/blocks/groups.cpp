// An op first joins the group that makes its input, or else the latest that reads it. Then whatever
// would only write a value for a later group to read moves into that group.
#include "graph/blocks/groups.h"

#include <algorithm>
#include <climits>
#include <numeric>

namespace spool::graph {
namespace {

class Grouping {
 public:
  explicit Grouping(const Outline& outline)
      : outline_(outline),
        group_of_(outline.ops.size()),
        last_toucher_(outline.values.size(), none),
        first_read_(outline.values.size(), none) {}

  void join(bool reorders) {
    for (int op = 0; op < std::ssize(outline_.ops); ++op) {
      int earliest = reorders ? 0 : static_cast<int>(rows_.size()) - 1;
      int group = none;
      int source = none;
      for (const Outline::Operand& input : outline_.inputs(op)) {
        if (input.value == none) continue;
        if (const int producer = outline_.values[input.value].producer; producer != none) {
          earliest = std::max(earliest, group_of_[producer] + (flows(op, input) ? 0 : 1));
          if (flows(op, input)) source = std::max(source, group_of_[producer]);
        }
        const int toucher = last_toucher_[input.value];
        if (input.has_rows && toucher != none && rows_[toucher] == outline_.ops[op].rows) {
          group = std::max(group, toucher);
        }
        reads_.push_back(
            {op, &input, std::exchange(first_read_[input.value], static_cast<int>(reads_.size()))});
      }
      if (source >= earliest) group = source;
      if (group == none || group < earliest) {
        group = static_cast<int>(rows_.size());
        rows_.push_back(outline_.ops[op].rows);
      }
      group_of_[op] = group;
      for (const auto operands : {outline_.inputs(op), outline_.outputs(op)}) {
        for (const Outline::Operand& x : operands) {
          if (x.has_rows) last_toucher_[x.value] = std::max(last_toucher_[x.value], group);
        }
      }
    }
  }

  /// An op that came early for its input's sake, which has to be written out anyway.
  void sink_ops() {
    std::vector<int> last_group(outline_.values.size(), none);
    for (int op = static_cast<int>(outline_.ops.size()) - 1; op >= 0; --op) {
      const int own = group_of_[op];
      int64_t gain = 0;
      for (const Outline::Operand& y : outline_.outputs(op)) {
        if (y.has_rows && !outline_.values[y.value].escapes) gain += y.bytes;
      }
      for (const Outline::Operand& x : outline_.inputs(op)) {
        if (!x.has_rows) continue;
        const bool is_written = outline_.values[x.value].escapes || last_group[x.value] > own;
        gain -= is_written ? x.bytes : 2 * x.bytes;
      }
      if (gain >= 0) sink({&op, 1}, /*skips_own_group=*/false);
      for (const Outline::Operand& x : outline_.inputs(op)) {
        if (x.value != none) last_group[x.value] = std::max(last_group[x.value], group_of_[op]);
      }
    }
  }

  void sink_groups() {
    const std::vector<Group> all = groups();
    for (auto group = all.rbegin(); group != all.rend(); ++group) {
      if (!group->empty()) sink(*group, /*skips_own_group=*/true);
    }
  }

  std::vector<Group> groups() const {
    std::vector<Group> all(rows_.size());
    for (int op = 0; op < std::ssize(group_of_); ++op) all[group_of_[op]].push_back(op);
    return all;
  }

 private:
  static constexpr int none = Outline::none;

  struct Read {
    int op;
    const Outline::Operand* input;
    int next;  ///< Of the same value.
  };

  /// Whether each block of the input is ready as soon as its producer has run on that block.
  bool flows(int op, const Outline::Operand& input) const {
    const Outline::Storage& value = outline_.values[input.value];
    const Outline::Op& producer = outline_.ops[value.producer];
    return input.has_rows && input.bytes == value.bytes && producer.rule.use == RowRule::apart &&
           producer.rows == outline_.ops[op].rows;
  }

  /// Moves ops of one group into the first group that reads their results, if they can run with it.
  void sink(std::span<const int> ops, bool skips_own_group) {
    const int own = group_of_[ops[0]];
    int first = INT_MAX;
    int first_blocked = INT_MAX;
    for (const int op : ops) {
      for (const Outline::Operand& y : outline_.outputs(op)) {
        for (int i = y.value == none ? none : first_read_[y.value]; i != none; i = reads_[i].next) {
          const int group = group_of_[reads_[i].op];
          if (group == own && skips_own_group) continue;
          int& least = flows(reads_[i].op, *reads_[i].input) ? first : first_blocked;
          least = std::min(least, group);
        }
      }
    }
    if (first >= first_blocked) return;
    for (const int op : ops) group_of_[op] = first;
  }

  const Outline& outline_;
  std::vector<int> group_of_;
  std::vector<int64_t> rows_;  ///< Of each group; 0 for an op that runs whole.
  std::vector<int> last_toucher_;
  std::vector<int> first_read_;
  std::vector<Read> reads_;
};

}  // namespace

std::vector<Group> find_groups(const Outline& outline, bool reorders) {
  Grouping grouping(outline);
  grouping.join(reorders);
  if (reorders) {
    grouping.sink_ops();
    grouping.sink_groups();
  }
  std::vector<Group> groups = grouping.groups();
  std::erase_if(groups, [](const Group& group) { return group.empty(); });
  return groups;
}

}  // namespace spool::graph
