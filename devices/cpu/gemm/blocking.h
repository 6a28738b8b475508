// Cuts products into blocks that fit the cache and tasks that fill the cores.
#pragma once

#include "devices/cpu/gemm/contraction.h"
#include "devices/cpu/parallel.h"

namespace spool::cpu::product {

inline constexpr int64_t most_block_rows = 384;
inline constexpr int64_t most_block_depth = 512;

/// Work is cut into at least this many tasks, whatever the number of threads...
inline constexpr int64_t wanted_tasks = 32;
/// ...unless a task would then hold fewer vector multiplications than this.
inline constexpr int64_t least_task_work = 16384;

/// This CPU's second-level cache. No order of sums may depend on it.
int64_t machine_cache_bytes();
/// If a test sets it, `machine_cache_bytes` gives this.
inline int64_t cache_bytes_for_test = 0;

/// parallel_for over tasks of about `work` vector operations each.
inline void run_tasks(int64_t count, int64_t work, RangeBody body) {
  parallel_for(count, work >= least_task_work ? 1 : least_task_work / (work + 1) + 1, body);
}

/// The offsets 0, step, 2 * step and so on, for the rows or the depth of a block.
class Steps {
 public:
  Steps(int64_t count, int64_t step) {
    for (int64_t i = 0; i < count; ++i) offsets_[i] = i * step;
  }
  const int64_t* data() const { return offsets_.data(); }

 private:
  std::array<int64_t, std::max(most_block_rows, most_block_depth)> offsets_;
};

/// One dimension, cut into nearly equal parts that are multiples of `unit`.
struct Cut {
  int64_t total;
  int64_t unit;
  int64_t size = total;

  int64_t parts() const { return divide_up(total, size); }
  void limit(int64_t most) {
    size = even_part(total, divide_up(total, std::max(unit, most / unit * unit)), unit);
  }
  bool can_shrink() const { return size > unit; }
  void shrink() { limit(size - unit); }
};

/// A cut, and what one more part of it costs in comparison with the others: cutting the rows reads
/// the right operand once more, the columns the left one, and the depth writes one more result.
struct PricedCut {
  Cut& cut;
  double price;
};

/// Shrinks the tasks of `count` products until there are enough, which is more for more work, or
/// until one holds under twice `least_work`. One element of each cut takes `unit_work` vector
/// multiplications. A thread that works alone leaves them whole.
void share_out(const std::array<PricedCut, 3>& cuts, int64_t count, double unit_work,
               int64_t least_work);

/// How the tile gets at the right operand.
enum class RightAccess : uint8_t {
  in_place,
  packed_by_task,  ///< Block by block, so that the copy never leaves the cache.
  packed_once,     ///< For all tasks, before they start.
};

/// A task computes `rows` by `columns` sums over `chunk` of the depth, `depth` at a time. With more
/// than one chunk, each has its own partial result, and those are added in order.
struct Blocking {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  int64_t chunk;
  int64_t row_blocks;
  int64_t column_blocks;
  int64_t chunks;
  int64_t panel_width;
  int64_t band;  ///< The rows of a tile.
  int64_t task_work;
  RightAccess right_access;
  /// The left operand is transposed, with steps so long that the cache could not hold a band.
  bool packs_left;
  /// In bf16, the tile cannot read the left operand where it lies.
  bool copies_words;
  /// The operands come from beyond the core's caches, so tiles fetch what later ones will read.
  bool looks_ahead;
  bool fetches_result;  ///< Likewise what they will write.
};

/// Does not depend on the number of threads.
template <class T>
Blocking choose_blocking(const Contraction<T>& contraction, const TileKernels<T>& kernels);

}  // namespace spool::cpu::product
