#include "graph/blocks/layout.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <unordered_map>

#include "devices/kernels/divide_up.h"
#include "graph/blocks/merge.h"

namespace spool::graph {
namespace {

using Buffer = BlockLayout::Buffer;

/// As "4 conv+max_pool".
std::string name_of(const Outline& outline, const Group& group) {
  std::vector<std::pair<std::string_view, int>> counts;
  for (const int op : group) {
    const std::string_view name = outline.ops[op].type->name;
    auto found = std::ranges::find(counts, name, &decltype(counts)::value_type::first);
    if (found == counts.end()) found = counts.insert(found, {name, 0});
    ++found->second;
  }
  std::string joined;
  for (const auto& [name, count] : counts) {
    if (!joined.empty()) joined += '+';
    if (count > 1) joined += std::to_string(count) + ' ';
    joined += name;
  }
  return joined;
}

class Placement {
 public:
  Placement(const Outline& outline, BlockLayout& layout, int index,
            const std::vector<int>& last_group)
      : outline_(outline), layout_(layout) {
    for (int turn = 0; turn < std::ssize(layout.ops); ++turn) {
      const int op = layout.ops[turn];
      for (const auto operands : {outline.inputs(op), outline.outputs(op)}) {
        for (const Outline::Operand& x : operands) {
          if (x.value == none) continue;
          Life& life = lives_[x.value];
          life.last_turn = turn;
          // Other blocks may still read what is not cut as this one is.
          life.outlasts |= outline.values[x.value].escapes || last_group[x.value] > index ||
                           !x.has_rows || x.bytes != outline.values[x.value].bytes ||
                           may_run_again(*outline.ops[op].type);
        }
      }
    }
    for (int turn = 0; turn < std::ssize(layout.ops); ++turn) place(turn);
    find_donors();
  }

  /// The most bytes of whole values that are in use at one turn.
  int64_t widest_turn() const {
    std::vector<int64_t> changes(layout_.ops.size() + 1);
    for (std::size_t i = 0; i < spans_.size(); ++i) {
      if (layout_.buffers[i].kind == Buffer::partial) continue;
      changes[spans_[i].first_turn] += layout_.buffers[i].bytes;
      changes[spans_[i].last_turn + 1] -= layout_.buffers[i].bytes;
    }
    for (const auto& [value, life] : lives_) {
      if (life.first_read == none) continue;
      changes[life.first_turn] += life.read_bytes;
      changes[life.last_turn + 1] -= life.read_bytes;
    }
    std::partial_sum(changes.begin(), changes.end(), changes.begin());
    return std::ranges::max(changes);
  }

  /// Buffers whose turns do not overlap share their scratch.
  void assign_scratch(int64_t most_rows) {
    std::multimap<int64_t, int64_t> idle;                  // Offsets by size.
    std::multimap<int, std::pair<int64_t, int64_t>> busy;  // Those pairs by their last turn.
    for (std::size_t i = 0; i < spans_.size(); ++i) {
      Buffer& buffer = layout_.buffers[i];
      if (buffer.kind != Buffer::scratch) continue;
      for (; !busy.empty() && busy.begin()->first < spans_[i].first_turn;
           busy.erase(busy.begin())) {
        idle.insert(busy.begin()->second);
      }
      // An odd number of cache lines keeps the buffers from crowding into the same sets.
      int64_t size = (kernels::divide_up(buffer.bytes / layout_.rows * most_rows, 64) | 1) * 64;
      if (const auto fit = idle.lower_bound(size); fit != idle.end()) {
        std::tie(size, buffer.offset) = *fit;
        idle.erase(fit);
      } else {
        buffer.offset = std::exchange(layout_.scratch_bytes, layout_.scratch_bytes + size);
      }
      busy.insert({spans_[i].last_turn, {size, buffer.offset}});
    }
  }

 private:
  static constexpr int none = Outline::none;

  /// A value that the group reads or writes. A turn is an op's place in the group.
  struct Life {
    int last_turn = 0;
    bool outlasts = false;
    int buffer = none;
    // For one from an earlier step that is read by rows:
    int first_read = none;  ///< Its place.
    int first_turn = 0;
    int64_t read_bytes = 0;
  };
  struct Span {
    int first_turn;
    int last_turn;
    DType dtype;
  };

  bool ends_at(const Outline::Operand& x, int turn) {
    return x.has_rows && !lives_[x.value].outlasts && lives_[x.value].last_turn == turn;
  }

  void place(int turn) {
    const int op = layout_.ops[turn];
    int reused = none;
    for (const Outline::Operand& x : outline_.inputs(op)) {
      const int buffer = x.has_rows ? lives_[x.value].buffer : none;
      if (x.has_rows && buffer == none && lives_[x.value].first_read == none) {
        Life& life = lives_[x.value];
        life.first_read = static_cast<int>(layout_.places.size());
        life.first_turn = turn;
        life.read_bytes = x.bytes;
      }
      if (buffer != none && ends_at(x, turn) && outline_.may_overwrite(op, x)) reused = buffer;
      layout_.places.push_back({buffer, x.has_rows});
    }
    for (const Outline::Operand& y : outline_.outputs(op)) {
      int buffer = std::exchange(reused, none);
      if (y.value == none) {
        layout_.places.push_back({none, false});
        continue;
      }
      Life& life = lives_[y.value];
      if (buffer == none) {
        buffer = static_cast<int>(spans_.size());
        spans_.push_back({turn, turn, y.dtype});
        layout_.buffers.push_back({y.has_rows ? Buffer::scratch : Buffer::partial, y.bytes});
      }
      if (y.has_rows && life.outlasts) layout_.buffers[buffer].kind = Buffer::stored;
      spans_[buffer].last_turn = life.last_turn;
      life.buffer = buffer;
      layout_.places.push_back({buffer, y.has_rows, life.outlasts});
    }
  }

  /// A result goes where a dying input was: that takes no more memory, and the lines are at hand.
  void find_donors() {
    std::map<std::pair<int64_t, DType>, std::vector<int>> dead;
    std::size_t next = 0;
    for (int turn = 0; turn < std::ssize(layout_.ops); ++turn) {
      const int op = layout_.ops[turn];
      const auto bury = [&](bool overwritable) {
        for (const Outline::Operand& x : outline_.inputs(op)) {
          if (!ends_at(x, turn) || (overwritable && !outline_.may_overwrite(op, x))) continue;
          Life& life = lives_[x.value];
          if (life.buffer != none) continue;
          dead[{x.bytes, x.dtype}].push_back(life.first_read);
          life.outlasts = true;  // Once only.
        }
      };
      if (outline_.ops[op].output_count == 1) bury(/*overwritable=*/true);
      for (; next < spans_.size() && spans_[next].first_turn == turn; ++next) {
        Buffer& buffer = layout_.buffers[next];
        std::vector<int>& fitting = dead[{buffer.bytes, spans_[next].dtype}];
        if (buffer.kind != Buffer::stored || fitting.empty()) continue;
        buffer.donor = fitting.back();
        fitting.pop_back();
      }
      bury(/*overwritable=*/false);
    }
  }

  const Outline& outline_;
  BlockLayout& layout_;
  std::unordered_map<int, Life> lives_;
  std::vector<Span> spans_;  ///< Of each buffer.
};

}  // namespace

std::unique_ptr<BlockLayout> lay_out(const Outline& outline, const Group& group, int index,
                                     const std::vector<int>& last_group) {
  if (group.size() < 2) return nullptr;
  const Switches& allowed = outline.allowed;
  const Outline::Op& first = outline.ops[group[0]];
  bool is_flat = true;
  int64_t least_rows = 1;
  int64_t largest = 0;
  int64_t total = 0;
  for (const int op : group) {
    is_flat &= outline.ops[op].rule.ignores_shape && outline.ops[op].elements == first.elements;
    least_rows = std::max(least_rows, outline.ops[op].rule.least_rows);
    for (const auto operands : {outline.inputs(op), outline.outputs(op)}) {
      for (const Outline::Operand& x : operands) {
        if (!x.has_rows) continue;
        largest = std::max(largest, x.bytes);
        total += x.bytes;
      }
    }
  }
  const int64_t rows = is_flat ? first.elements : first.rows;
  if (is_flat) least_rows = 2;
  // Each op's share of a block must pay for its call.
  const int64_t least_share = allowed.least_bytes / (is_flat ? 8 : 2);
  least_rows =
      std::max(least_rows, least_share * std::ssize(group) / std::max<int64_t>(total / rows, 1));
  if (largest < allowed.least_cut_bytes() || rows < allowed.least_blocks * least_rows)
    return nullptr;

  auto layout = std::make_unique<BlockLayout>();
  layout->ops = group;
  layout->name = name_of(outline, group);
  layout->is_flat = is_flat;
  layout->rows = rows;
  layout->least_rows = least_rows;
  Placement placement(outline, *layout, index, last_group);
  const int64_t block_bytes = is_flat ? allowed.block_bytes / 2 : allowed.block_bytes;
  const int64_t fitting = block_bytes / std::max<int64_t>(placement.widest_turn() / rows, 1);
  // A count that divides well keeps all cores busy to the end.
  const int64_t unit = allowed.least_blocks;
  const int64_t wanted =
      std::max<int64_t>(kernels::divide_up(rows, unit * std::max<int64_t>(fitting, 1)), 2);
  layout->block_rows = rows / (unit * std::min(wanted, rows / (unit * least_rows)));
  // Blocks of elements start on cache lines.
  if (is_flat && layout->block_rows > 64) layout->block_rows = layout->block_rows / 64 * 64;
  placement.assign_scratch(std::max(layout->block_rows, layout->rows_of(layout->blocks() - 1)));
  return layout;
}

}  // namespace spool::graph
