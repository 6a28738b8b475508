// Cuts products into blocks that fit the cache and tasks that fill the cores.
#pragma once

#include "devices/cpu/gemm/contraction.h"
#include "devices/cpu/winograd/tiling.h"

namespace spool::cpu::product {

inline constexpr int64_t most_block_rows = 384;
inline constexpr int64_t most_block_depth = 512;
inline constexpr int64_t most_block_tiles = 144;
/// The depth of one of Winograd's products: for the filter gradient, and for the other passes.
inline constexpr int64_t most_summed_tiles = 64;
inline constexpr int64_t most_summed_channels = 256;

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
  /// The operands come from beyond the core's caches, so tiles fetch what later ones will read.
  bool looks_ahead;
  bool fetches_result;  ///< Likewise what they will write.
};

/// Depends on the problem and the instruction set alone.
template <class T>
Blocking choose_blocking(const Contraction<T>& contraction, const TileKernels<T>& kernels);

/// The sizes of the blocks that a task of a Winograd convolution works on.
struct WinogradBlocking {
  int64_t tiles;
  int64_t inputs;
  int64_t outputs;
  int64_t panel_width;
  /// Filter gradient only: the tiles that one partial result sums over.
  int64_t chunk = 0;
  /// Other passes only: the filter is transformed once for all tasks, and the images by each.
  /// Otherwise it is the other way round.
  bool shares_filter = false;
};

/// `inputs` are one group's channels of operand `a`, and `outputs` those of the other images.
WinogradBlocking choose_winograd_blocking(const kernels::Conv& conv, const Tiling& tiling,
                                          int64_t inputs, int64_t outputs);

}  // namespace spool::cpu::product
