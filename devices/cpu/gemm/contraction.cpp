#include "devices/cpu/gemm/contraction.h"

#include <optional>
#include <type_traits>
#include <utility>

#include "devices/cpu/bf16/words.h"
#include "devices/cpu/gemm/blocking.h"
#include "devices/cpu/upcoming.h"
#include "devices/kept_forms.h"

namespace spool::cpu::product {
namespace {

/// The offsets of a span of a grid, listed again only when the span changes.
template <int64_t capacity>
class OffsetList {
 public:
  explicit OffsetList(const Grid& grid) : grid_(grid) {}

  const int64_t* of(Span span) {
    if (span.first != listed_.first || span.count > listed_.count) list(span);
    return offsets_.data();
  }

 private:
  [[gnu::noinline]] void list(Span span) {
    grid_.list_offsets(span, offsets_.data());
    listed_ = span;
  }

  Grid grid_;
  Span listed_;
  std::array<int64_t, capacity> offsets_;
};

/// What all tasks share.
template <class T>
struct Job {
  const Contraction<T>& whole;
  const TileKernels<T>& kernels;
  Blocking blocking;
  const Bf16Kernels* bf16 = whole.rounds() ? bf16_kernels() : nullptr;
  T* packed_right = nullptr;
  /// [chunks, count, rows, columns], or null if there is one chunk.
  T* partials = nullptr;

  /// The rows that `depth` takes in a panel.
  int64_t packed_rows(int64_t depth) const { return bf16 ? bf16->words(depth) : depth; }
  int64_t packed_size(int64_t depth, int64_t columns) const {
    return packed_rows(depth) * round_up(columns, blocking.panel_width);
  }
  Panels<T> panels_at(T* data, int64_t depth) const {
    return {data, blocking.panel_width, blocking.panel_width,
            packed_rows(depth) * blocking.panel_width};
  }
  Panels<T> packed_panels(int64_t index, int64_t depth, int64_t column) const {
    T* data = packed_right + index * packed_size(whole.depth(), whole.columns);
    return panels_at(data, whole.depth()).from(packed_rows(depth), column);
  }
  Epilogue<T> epilogue(int64_t index, int64_t column) const {
    Epilogue<T> shifted = whole.epilogue;
    if (shifted.bias) shifted.bias += index * whole.bias_stride + column;
    return shifted;
  }

  void pack_right(int64_t index, Span depth, Span columns, const Panels<T>& to) const {
    const auto& right = whole.right;
    if constexpr (std::is_same_v<T, float>) {
      if (whole.rounds()) {
        const Grid all_columns = {{whole.columns, right.column_step}};
        round_right({right.data + index * right.stride, all_columns, right.depth, columns, depth},
                    to);
        return;
      }
    }
    const T* data = right.data + index * right.stride + columns.first * right.column_step;
    const int64_t step = right.depth.inner().step;
    const auto pack = [&](Span run, int64_t offset) {
      kernels.pack({data + offset, step, right.column_step}, run.count, columns.count,
                   to.from(run.first, 0));
    };
    if (right.depth.is_line()) {
      pack({0, depth.count}, depth.first * step);
    } else {
      right.depth.for_each_run(depth, pack);
    }
  }
};

/// Runs tasks on one thread.
template <class T>
class Worker {
 public:
  explicit Worker(const Job<T>& job)
      : job_(job),
        left_rows_(job.whole.left.rows),
        left_depth_(job.whole.left.depth),
        result_rows_(job.partials ? Grid{{job.whole.rows(), job.whole.columns}}
                                  : job.whole.result.rows) {
    const Blocking& blocking = job.blocking;
    if (blocking.right_access == RightAccess::packed_by_task) {
      right_copy_.emplace(job.packed_size(blocking.depth, blocking.columns));
    }
    if constexpr (std::is_same_v<T, float>) {
      if (job.bf16) multiply_ = job.bf16->multiply;
      if (blocking.copies_words)
        rounded_left_.emplace(job.whole.left, blocking.rows, blocking.depth);
    }
    if (blocking.packs_left) {
      const int64_t lanes = job.kernels.lanes;
      const int64_t panels = divide_up(blocking.rows, lanes);
      left_copy_.emplace(panels * lanes * (blocking.depth + 1));
      left_rows_ =
          OffsetList<most_block_rows>({{panels, (blocking.depth + 1) * lanes}, {lanes, 1}});
      left_depth_ = OffsetList<most_block_depth>({{blocking.depth, lanes}});
    }
  }

  void run(int64_t task) {
    const Contraction<T>& whole = job_.whole;
    const Blocking& blocking = job_.blocking;
    const Span columns =
        part_of(whole.columns, blocking.columns, take_digit(task, blocking.column_blocks));
    const int64_t index = take_digit(task, whole.count);
    const Span rows = part_of(whole.rows(), blocking.rows, take_digit(task, blocking.row_blocks));
    const int64_t chunk_index = task;
    const Span chunk = part_of(whole.depth(), blocking.chunk, chunk_index);

    T* result = whole.result.data + index * whole.result.stride;
    Epilogue<T> epilogue = job_.epilogue(index, columns.first);
    if (job_.partials) {
      result = job_.partials + (chunk_index * whole.count + index) * whole.rows() * whole.columns;
      epilogue = {};
    }
    Span result_span = rows;
    result += job_.partials ? std::exchange(result_span.first, 0) * whole.columns
                            : skip_along_line(whole.result.rows, result_span);
    Span depth = {chunk.first, 0};
    do {
      depth = {depth.end(), std::min(blocking.depth, chunk.end() - depth.end())};
      const bool is_last = depth.end() == chunk.end();
      Upcoming* const upcoming = Upcoming::of_this_thread();
      if (upcoming) {
        plan_upcoming(*upcoming, rows, columns, job_.packed_rows(depth.count));
      } else if (blocking.looks_ahead) {
        plan_lookaheads(index, rows, columns, chunk, depth);
      }
      multiply_({.rows = rows.count,
                 .columns = columns.count,
                 .depth = job_.packed_rows(depth.count),
                 .left = left_block(index, rows, along_left(depth)),
                 .right = right_block(index, depth, columns),
                 .result = result + columns.first,
                 .result_rows = result_rows_.of(result_span),
                 .epilogue = {epilogue.bias, epilogue.accumulate, epilogue.relu && is_last,
                              epilogue.ceiling},
                 .lookaheads = upcoming || blocking.looks_ahead ? lookaheads_.data() : nullptr});
      epilogue = {nullptr, true, epilogue.relu, epilogue.ceiling};
    } while (depth.end() < chunk.end());
  }

 private:
  Span along_left(Span depth) const {
    return job_.whole.left.is_rounded ? Span{depth.first / 2, depth.count / 2} : depth;
  }

  /// About how often a block's tiles advance its lookaheads on their way down the rows. A narrower
  /// last panel goes down them afterwards, too late to count.
  int64_t count_advances(Span rows, Span columns, int64_t depth) const {
    const int64_t panels = round_up(columns.count, job_.kernels.lanes) / job_.blocking.panel_width;
    return divide_up(rows.count, job_.blocking.band) * std::max<int64_t>(panels, 1) *
           std::max<int64_t>(divide_up(depth, steps_per_advance), 1);
  }

  /// Fetches for the kernels after this one, about as fast as a core can.
  void plan_upcoming(Upcoming& upcoming, Span rows, Span columns, int64_t depth) {
    constexpr int64_t bytes_per_multiplication = 4;
    const int64_t advances = count_advances(rows, columns, depth);
    int64_t budget = bytes_per_multiplication * rows.count * depth *
                     divide_up(columns.count, job_.kernels.lanes);
    for (Lookahead& lookahead : lookaheads_) {
      const Upcoming::Bytes bytes = upcoming.take(budget);
      budget -= std::ssize(bytes);
      lookahead = Lookahead(Region<std::byte>{bytes.data(), std::ssize(bytes)}, advances);
    }
  }

  void plan_lookaheads(int64_t index, Span rows, Span columns, Span chunk, Span depth) {
    const Blocking& blocking = job_.blocking;
    // The next task is the next chunk, if nothing else is cut.
    const bool runs_on = blocking.row_blocks * blocking.column_blocks * job_.whole.count == 1;
    const int64_t end = runs_on ? job_.whole.depth() : chunk.end();
    const Span next = {depth.end(), std::min(blocking.depth, end - depth.end())};
    Region<T> other;
    if (next.count > 0) {
      other = right_ahead(index, next, columns);
    } else if (depth.count >= deep_block && (blocking.column_blocks > 1 || depth != chunk)) {
      // The next task is most likely the next columns.
      const int64_t part = (columns.first / blocking.columns + 1) % blocking.column_blocks;
      other = right_ahead(index, {chunk.first, std::min(blocking.depth, chunk.count)},
                          part_of(job_.whole.columns, blocking.columns, part));
    } else if (depth == chunk) {
      other = result_ahead(index, rows, columns);
    }
    const int64_t advances = count_advances(rows, columns, job_.packed_rows(depth.count));
    lookaheads_ = {Lookahead(left_ahead(index, rows, depth, next), advances),
                   Lookahead(other, advances)};
  }

  /// `length` elements of as many rows as `rows` has, a band or more further down.
  Region<T> band_ahead(const T* data, const Grid& grid, Span rows, int64_t length) const {
    // About as many vector multiplications as fit in one wait for memory.
    constexpr int64_t lead_work = 2048;
    const int64_t row_work =
        job_.blocking.depth * divide_up(job_.blocking.columns, job_.kernels.lanes);
    const int64_t first = rows.first + std::max(job_.blocking.band, lead_work / row_work);
    const int64_t count = std::min(rows.count, grid.size() - first);
    if (count <= 0 || !grid.is_line()) return {};
    return {data + first * grid.inner().step, length, count, grid.inner().step};
  }

  Region<T> result_ahead(int64_t index, Span rows, Span columns) const {
    const auto& result = job_.whole.result;
    if (job_.partials || !job_.blocking.fetches_result) return {};
    return band_ahead(result.data + index * result.stride + columns.first, result.rows, rows,
                      columns.count);
  }

  /// A plain matrix is fetched a band ahead, and a transposed one a block ahead.
  Region<T> left_ahead(int64_t index, Span rows, Span depth, Span next) const {
    const auto& left = job_.whole.left;
    const T* data = left.data + index * left.stride;
    if (job_.bf16) return next_rounded(data, rows, depth, next);
    if (left.depth.is_line() && left.depth.inner().step == 1) {
      return band_ahead(data + depth.first, left.rows, rows, depth.count);
    }
    if (left.rows.inner().step != 1 || next.count == 0 || !left.rows.is_line() ||
        !left.depth.is_line())
      return {};
    return {data + rows.first + left.depth.offset(next.first), rows.count, next.count,
            left.depth.inner().step};
  }

  /// In bf16, a block may be read whole before its tiles start, so they fetch the next one.
  Region<T> next_rounded(const T* data, Span rows, Span depth, Span next) const {
    const auto& left = job_.whole.left;
    if (next.count == 0) {
      rows = {rows.end(), std::min(rows.count, left.rows.size() - rows.end())};
      next = {depth.first / job_.blocking.chunk * job_.blocking.chunk, job_.blocking.depth};
      next.count = std::min(next.count, job_.whole.depth() - next.first);
    }
    next = along_left(next);
    if (rows.count <= 0 || next.count <= 0) return {};
    const T* first = data + left.rows.offset(rows.first) + left.depth.offset(next.first);
    if (left.rows.is_line() && left.depth.is_line()) {
      const int64_t step = left.depth.inner().step;
      if (step == 1) return {first, next.count, rows.count, left.rows.inner().step};
      return {first, rows.count, next.count, step};
    }
    // Patches overlap, so they cover most of what lies between their first element and their last.
    const T* last = data + left.rows.offset(rows.end() - 1) + left.depth.offset(next.end() - 1);
    if (last - first > rows.count * next.count) return {};
    return {first, last - first};
  }

  Region<T> right_ahead(int64_t index, Span next, Span columns) const {
    const auto& right = job_.whole.right;
    if (job_.packed_right) {
      const Panels<T> panels = job_.packed_panels(index, next.first, columns.first);
      return {panels.data, job_.packed_rows(next.count) * panels.width,
              divide_up(columns.count, panels.width), panels.panel_step};
    }
    if (!right.depth.is_line()) return {};
    const int64_t step = right.depth.inner().step;
    const T* data =
        right.data + index * right.stride + next.first * step + columns.first * right.column_step;
    if (right.column_step == 1) return {data, columns.count, next.count, step};
    return {data, next.count, columns.count, right.column_step};
  }

  Gathered<T> left_block(int64_t index, Span rows, Span depth) {
    const auto& left = job_.whole.left;
    const T* data = left.data + index * left.stride;
    if constexpr (std::is_same_v<T, float>) {
      if (rounded_left_) return rounded_left_->round({data, left.rows, left.depth, rows, depth});
    }
    if (left_copy_) {
      pack_left(data, rows, depth, left_copy_->data());
      data = left_copy_->data();
      rows.first = depth.first = 0;
    } else {
      data += skip_along_line(left.rows, rows) + skip_along_line(left.depth, depth);
    }
    const Grid::Axis inner = left.depth.inner();
    const bool has_runs =
        inner.step == 1 && (left.depth.is_line() || inner.extent % column_run == 0);
    return {data, left_rows_.of(rows), left_depth_.of(depth), has_runs, left.rows.inner().step};
  }

  /// Every span of a line has the same offsets from its start, so one list serves them all.
  static int64_t skip_along_line(const Grid& grid, Span& span) {
    return grid.is_line() ? std::exchange(span.first, 0) * grid.inner().step : 0;
  }

  /// Makes a panel of each vector's worth of rows.
  void pack_left(const T* data, Span rows, Span depth, T* to) const {
    const auto& left = job_.whole.left;
    const int64_t lanes = job_.kernels.lanes;
    const Panels<T> panels = {to, lanes, lanes, (job_.blocking.depth + 1) * lanes};
    left.depth.for_each_run(depth, [&](Span depth_run, int64_t depth_offset) {
      left.rows.for_each_run(rows, [&](Span row_run, int64_t row_offset) {
        job_.kernels.pack({data + depth_offset + row_offset, left.depth.inner().step, 1},
                          depth_run.count, row_run.count,
                          panels.from(depth_run.first, row_run.first));
      });
    });
  }

  Panels<const T> right_block(int64_t index, Span depth, Span columns) {
    if (right_copy_) {
      const Panels<T> panels = job_.panels_at(right_copy_->data(), depth.count);
      job_.pack_right(index, depth, columns, panels);
      return panels.read_only();
    }
    if (job_.packed_right) {
      return job_.packed_panels(index, depth.first, columns.first).read_only();
    }
    const auto& right = job_.whole.right;
    const int64_t width = job_.blocking.panel_width;
    const Panels<const T> in_place = {right.data + index * right.stride, width,
                                      right.depth.inner().step, width};
    return in_place.from(depth.first, columns.first);
  }

  const Job<T>& job_;
  void (*multiply_)(const Block<T>&) = job_.kernels.multiply;
  OffsetList<most_block_rows> left_rows_;
  OffsetList<most_block_depth> left_depth_;
  OffsetList<most_block_rows> result_rows_;
  std::array<Lookahead, 2> lookaheads_;
  std::optional<detail::Scratch<T>> left_copy_;
  std::optional<detail::Scratch<T>> right_copy_;
  std::optional<RoundedLeft> rounded_left_;
};

template <class T>
void pack_whole_right(const Job<T>& job) {
  constexpr int64_t slab_depth = 32;
  const Contraction<T>& whole = job.whole;
  // A task reads along the operand's memory: across all columns, or down one panel.
  const bool by_rows = whole.right.column_step == 1;
  const int64_t depth = by_rows ? slab_depth : std::max<int64_t>(whole.depth(), 1);
  const int64_t columns = by_rows ? whole.columns : job.blocking.panel_width;
  const int64_t parts = divide_up(whole.depth(), depth) * divide_up(whole.columns, columns);
  run_tasks(whole.count * parts, depth * columns / 4, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const Span depth_span = part_of(whole.depth(), depth, by_rows ? task % parts : 0);
      const Span column_span = part_of(whole.columns, columns, by_rows ? 0 : task % parts);
      job.pack_right(task / parts, depth_span, column_span,
                     job.packed_panels(task / parts, depth_span.first, column_span.first));
    }
  });
}

template <class T>
kernels::KeptForms::Key key_of_panels(const Job<T>& job) {
  const Contraction<T>& whole = job.whole;
  const auto& [a, b, c, d, e] = whole.right.depth.axes();
  return {
      "panels",
      {reinterpret_cast<intptr_t>(whole.right.data), whole.count, whole.right.stride, whole.columns,
       whole.right.column_step, job.blocking.panel_width, whole.rounds(), a.extent, a.step,
       b.extent, b.step, c.extent, c.step, d.extent, d.step, e.extent, e.step}};
}

template <class T>
void add_partials(const Job<T>& job) {
  const Contraction<T>& whole = job.whole;
  const int64_t lines = whole.count * whole.rows();
  const int64_t work = job.blocking.chunks * divide_up(whole.columns, 4);
  run_tasks(lines, work, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      const int64_t index = line / whole.rows();
      T* to = whole.result.data + index * whole.result.stride +
              whole.result.rows.offset(line % whole.rows());
      job.kernels.sum_rows(job.partials + line * whole.columns, job.blocking.chunks,
                           lines * whole.columns, whole.columns, to, job.epilogue(index, 0));
    }
  });
}

}  // namespace

template <class T>
void contract(const Contraction<T>& contraction) {
  const TileKernels<T>& kernels = *tile_kernels<T>();
  Job<T> job = {contraction, kernels, choose_blocking(contraction, kernels)};
  const Blocking& blocking = job.blocking;

  kernels::KeptForms::Form packed_right;
  if (blocking.right_access == RightAccess::packed_once && contraction.depth() > 0) {
    const int64_t size = job.packed_size(contraction.depth(), contraction.columns);
    packed_right = kernels::find_or_make(contraction.right.kept, key_of_panels(job),
                                         contraction.count * size * sizeof(T), [&](std::byte* to) {
                                           job.packed_right = reinterpret_cast<T*>(to);
                                           pack_whole_right(job);
                                         });
    job.packed_right = reinterpret_cast<T*>(packed_right->data());
  }
  std::optional<detail::Scratch<T>> partials;
  if (blocking.chunks > 1) {
    const int64_t size = contraction.count * contraction.rows() * contraction.columns;
    job.partials = partials.emplace(blocking.chunks * size).data();
  }

  const int64_t tasks =
      blocking.chunks * blocking.row_blocks * contraction.count * blocking.column_blocks;
  run_tasks(tasks, blocking.task_work, [&](int64_t begin, int64_t end) {
    Worker<T> worker(job);
    for (int64_t task = begin; task < end; ++task) worker.run(task);
  });
  if (job.partials) add_partials(job);
}

template void contract(const Contraction<float>&);
template void contract(const Contraction<double>&);

}  // namespace spool::cpu::product
