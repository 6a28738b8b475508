// The product that a recurrence takes at every step, and how its work is shared among threads.
#pragma once

#include <vector>

#include "core/memory/memory.h"
#include "devices/cpu/gemm/blocking.h"

namespace spool::cpu::product {

/// Samples never meet, so a task takes a block of them through all steps and waits for no other.
/// Only a matrix that outgrows a core's cache is divided among threads, which meet at each step.
template <class T>
class StepProduct {
 public:
  /// One row for each sample, `step` apart.
  struct Rows {
    int64_t length;
    int64_t step;
  };

  StepProduct(const Strided<T>& matrix, int64_t samples, Rows left, Rows result)
      : samples_(samples),
        depth_(left.length),
        columns_(result.length),
        left_rows_(multiples(block_rows_, left.step)),
        result_rows_(multiples(block_rows_, result.step)) {
    run_tasks(panel_count_, depth_ * width_ / 4, [&](int64_t begin, int64_t end) {
      const int64_t first = begin * width_;
      kernels_.pack({matrix.data + first * matrix.column_step, matrix.row_step, matrix.column_step},
                    depth_, std::min(end * width_, columns_) - first, panels_.from(0, first));
    });
  }

  void for_each_block(int64_t steps, detail::FunctionRef<void(Span samples)> body) const {
    const int64_t work = steps * block_rows_ * depth_ * divide_up(columns_, kernels_.lanes);
    run_tasks(divide_up(samples_, block_rows_), work, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) body(part_of(samples_, block_rows_, i));
    });
  }

  /// Calls `body(row)` for each row of a block, on the threads that share that.
  template <class Body>
  void for_each_row(int64_t rows, const Body& body) const {
    const int64_t grain = is_divided_ ? grain_for(2 * std::max(depth_, columns_)) : rows;
    parallel_for(rows, grain, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) body(row);
    });
  }

  /// Multiplies a block's rows, and meanwhile fetches what the caller needs `next`.
  void multiply(int64_t rows, const T* left, T* result, const Epilogue<T>& epilogue,
                const std::array<Region<T>, 2>& next) const {
    const int64_t advances = divide_up(rows, kernels_.tile_rows(width_)) * panel_count_ *
                             divide_up(depth_, steps_per_advance);
    std::array lookaheads = {Lookahead(next[0], advances), Lookahead(next[1], advances)};
    parallel_for(panel_count_, is_divided_ ? 1 : panel_count_, [&](int64_t begin, int64_t end) {
      // One panel at a time, which then stays in the cache for every band of rows.
      for (int64_t panel = begin; panel < end; ++panel) {
        const auto [first, count] = part_of(columns_, width_, panel);
        kernels_.multiply(
            {.rows = rows,
             .columns = count,
             .depth = depth_,
             .left = {left, left_rows_.data(), left_columns_.data(), true},
             .right = panels_.from(0, first).read_only(),
             .result = result + first,
             .result_rows = result_rows_.data(),
             .epilogue = {epilogue.bias ? epilogue.bias + first : nullptr, epilogue.accumulate},
             .lookaheads = is_divided_ ? nullptr : lookaheads.data()});
      }
    });
  }

 private:
  static std::vector<int64_t> multiples(int64_t count, int64_t step) {
    std::vector<int64_t> offsets(count);
    for (int64_t i = 0; i < count; ++i) offsets[i] = i * step;
    return offsets;
  }

  /// Taller blocks read the matrix less often, and lower ones fill more cores.
  int64_t block_count() const {
    if (is_divided_) return divide_up(samples_, 96);
    return round_up(divide_up(samples_, 16), 2);
  }

  const TileKernels<T>& kernels_ = *tile_kernels<T>();
  int64_t samples_;
  int64_t depth_;
  int64_t columns_;
  bool is_divided_ = depth_ * columns_ * int64_t{sizeof(T)} > kernels_.cache_bytes * 3 / 4;
  int64_t block_rows_ = even_part(samples_, block_count());
  int64_t width_ = kernels_.panel_width(columns_);
  int64_t panel_count_ = divide_up(columns_, width_);
  detail::Scratch<T> packed_{panel_count_ * depth_ * width_};
  Panels<T> panels_{packed_.data(), width_, width_, (depth_ * width_)};
  std::vector<int64_t> left_columns_ = multiples(depth_, 1);
  std::vector<int64_t> left_rows_;
  std::vector<int64_t> result_rows_;
};

}  // namespace spool::cpu::product
