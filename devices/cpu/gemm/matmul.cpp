// Matmul as a contraction, or as dot products when one side has too few columns to fill a vector.
#include "devices/kernels/matmul.h"

#include <span>
#include <utility>

#include "core/memory/memory.h"
#include "devices/cpu/bf16/cost.h"
#include "devices/cpu/gemm/blocking.h"
#include "devices/cpu/tuned.h"

namespace spool::cpu {
namespace product {
namespace {

constexpr int64_t most_dot_vectors = 4;

/// A batch of matrices.
template <class T>
struct Matrices : Strided<T> {
  int64_t batch_stride;

  Matrices transposed() const {
    return {{this->data, this->column_step, this->row_step}, batch_stride};
  }
};

template <class T>
Matrices<T> matrices_of(const kernels::Matmul::Operand& operand, int64_t rows, int64_t columns) {
  const auto* data = static_cast<const T*>(operand.data);
  if (operand.transposed) return {{data, 1, rows}, operand.batch_stride};
  return {{data, columns, 1}, operand.batch_stride};
}

template <class T>
kernels::Path multiply_in_tiles(const kernels::Matmul& kernel, const Matrices<T>& a,
                                const Matrices<T>& b) {
  // One right matrix for the whole batch makes one tall product.
  const int64_t stacked = b.batch_stride == 0 ? kernel.batch : 1;
  const bool is_transposed = a.column_step != 1;
  const bool rounds = std::is_same_v<T, float> && kernel.precision == Precision::bf16 &&
                      bf16_time_share({.rows = stacked * kernel.m,
                                       .columns = kernel.n,
                                       .depth = kernel.k,
                                       .run = is_transposed ? kernel.m : kernel.k,
                                       .left_is_transposed = is_transposed,
                                       .right_is_kept = kernel.kept != nullptr}) < 1;
  contract<T>(
      {.count = kernel.batch / stacked,
       .columns = kernel.n,
       .left = {a.data,
                {{stacked, a.batch_stride}, {kernel.m, a.row_step}},
                {{kernel.k, a.column_step}},
                a.batch_stride},
       .right = {b.data, {{kernel.k, b.row_step}}, b.column_step, b.batch_stride, kernel.kept},
       .result = {static_cast<T*>(kernel.y), {{stacked * kernel.m, kernel.n}}, kernel.m * kernel.n},
       .epilogue = {.bias = static_cast<const T*>(kernel.bias), .relu = kernel.relu},
       .precision = rounds ? Precision::bf16 : Precision::f32});
  return rounds ? "tiles_bf16" : "tiles";
}

/// The dot product of each row of `many` with each row of `few`. Both have adjacent columns.
template <class T>
class Dots {
 public:
  Dots(const kernels::Matmul& kernel, const Matrices<T>& a, const Matrices<T>& b)
      : kernel_(kernel),
        many_(few_are_columns_ ? a : b.transposed()),
        few_(few_are_columns_ ? b.transposed() : a) {}

  void run() const {
    const int64_t blocks = kernel_.batch * divide_up(many_count_, task_rows);
    Cut chunk = {kernel_.k, stretch};
    chunk.limit(divide_up(kernel_.k * blocks, wanted_tasks));
    const int64_t chunks = chunk.parts();
    const detail::Scratch<Sums> partials(chunks > 1 ? blocks * chunks : 1);
    const int64_t work = std::min(task_rows, many_count_) * few_count_ * divide_up(chunk.size, 4);
    run_tasks(blocks * chunks, work, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const Sums sums = sum(task / chunks, part_of(kernel_.k, chunk.size, task % chunks));
        if (chunks > 1) {
          partials.data()[task] = sums;
        } else {
          write(task, {&sums, 1});
        }
      }
    });
    for (int64_t block = 0; block < blocks && chunks > 1; ++block) {
      write(block, {partials.data() + block * chunks, static_cast<size_t>(chunks)});
    }
  }

 private:
  static constexpr int64_t task_rows = 16;
  /// Short enough to stay in the cache and to keep its sums accurate.
  static constexpr int64_t stretch = 4096;
  using Sums = std::array<std::array<double, task_rows>, most_dot_vectors>;

  /// The matrix of the batch that a block belongs to, and its rows of `many`.
  std::pair<int64_t, Span> place_of(int64_t block) const {
    const int64_t blocks = divide_up(many_count_, task_rows);
    return {block / blocks, part_of(many_count_, task_rows, block % blocks)};
  }

  Sums sum(int64_t block, Span depth) const {
    const auto [index, rows] = place_of(block);
    const T* from = many_.data + index * many_.batch_stride + rows.first * many_.row_step;
    Sums sums = {};
    for (int64_t first = depth.first; first < depth.end(); first += stretch) {
      for (int64_t j = 0; j < few_count_; ++j) {
        const T* vector = few_.data + index * few_.batch_stride + j * few_.row_step;
        std::array<T, task_rows> parts;
        kernels_.dot_rows(from + first, rows.count, many_.row_step,
                          std::min(stretch, depth.end() - first), vector + first, parts.data());
        for (int64_t i = 0; i < rows.count; ++i) sums[j][i] += parts[i];
      }
    }
    return sums;
  }

  void write(int64_t block, std::span<const Sums> chunks) const {
    const auto [index, rows] = place_of(block);
    const auto* bias = static_cast<const T*>(kernel_.bias);
    T* y = static_cast<T*>(kernel_.y) + index * kernel_.m * kernel_.n;
    for (int64_t j = 0; j < few_count_; ++j) {
      for (int64_t i = 0; i < rows.count; ++i) {
        const int64_t row = few_are_columns_ ? rows.first + i : j;
        const int64_t column = few_are_columns_ ? j : rows.first + i;
        double total = bias ? bias[column] : 0;
        for (const Sums& sums : chunks) total += sums[j][i];
        y[row * kernel_.n + column] = static_cast<T>(kernel_.relu && total < 0 ? 0 : total);
      }
    }
  }

  const kernels::Matmul& kernel_;
  const TileKernels<T>& kernels_ = *tile_kernels<T>();
  bool few_are_columns_ = kernel_.n <= kernel_.m;
  int64_t many_count_ = std::max(kernel_.m, kernel_.n);
  int64_t few_count_ = std::min(kernel_.m, kernel_.n);
  Matrices<T> many_;
  Matrices<T> few_;
};

template <class T>
kernels::Path run_matmul(const kernels::Matmul& kernel) {
  if (!tile_kernels<T>()) return kernels::declined;
  const Matrices<T> a = matrices_of<T>(kernel.a, kernel.m, kernel.k);
  const Matrices<T> b = matrices_of<T>(kernel.b, kernel.k, kernel.n);

  constexpr int64_t least_dot_length = 32;
  const bool runs_along_depth = a.column_step == 1 && b.row_step == 1;
  if (runs_along_depth && kernel.k >= least_dot_length &&
      std::min(kernel.m, kernel.n) <= most_dot_vectors) {
    Dots<T>(kernel, a, b).run();
    return "dots";
  }
  if (kernel.n == 1 && a.row_step == 1 && !kernel.bias) {
    // A column is also a row, which fills the tile's vectors.
    kernels::Matmul swapped = kernel;
    std::swap(swapped.m, swapped.n);
    swapped.kept = nullptr;
    return multiply_in_tiles(swapped, b.transposed(), a.transposed());
  }
  return multiply_in_tiles(kernel, a, b);
}

}  // namespace
}  // namespace product

kernels::Path run_tuned(const kernels::Matmul& kernel) {
  return detail::visit_float(kernel.dtype,
                             [&]<class T>(T) { return product::run_matmul<T>(kernel); });
}

}  // namespace spool::cpu
