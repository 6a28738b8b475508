#include "devices/kernels/copy.h"

#include <bit>
#include <cstring>
#include <numeric>

#include "devices/cpu/element/tiles.h"
#include "devices/cpu/tuned.h"

namespace spool::cpu {
namespace {

enum CopyOperand : uint8_t { source, target };

/// The same copy, ordered so that one operand runs forward through memory.
kernels::Walk<2> in_order_of(CopyOperand operand, const kernels::Walk<2>& walk) {
  std::array<int, max_rank> axes{};
  std::iota(axes.begin(), axes.end(), 0);
  auto* const end = axes.begin() + walk.rank;
  const auto stride = [&](int axis) { return walk.strides[axis][operand]; };
  kernels::Walk<2> ordered;
  for (auto* next = axes.begin(); next != end; ++next) {
    std::iter_swap(next, std::ranges::max_element(next, end, {}, stride));
    ordered.append(walk.dims[*next], walk.strides[*next]);
  }
  return ordered;
}

/// Each tile has a cost, so a short axis of rows, such as a block op's, changes places with a
/// longer one before it.
kernels::Walk<2> with_longer_tiles(kernels::Walk<2> walk) {
  const int rows = walk.rank - 2;
  if (rows < 1 || walk.dims[rows] > 4 || walk.dims[rows - 1] <= walk.dims[rows]) return walk;
  // That takes a sweep for each row, and long rows have no need of it.
  if (walk.dims[rows + 1] > widest_vector) return walk;
  std::swap(walk.dims[rows], walk.dims[rows - 1]);
  std::swap(walk.strides[rows], walk.strides[rows - 1]);
  return walk;
}

/// The best order for a copy of contiguous rows, given in the target's order.
kernels::Walk<2> order_of_rows(const kernels::Copy& copy, bool stream) {
  const kernels::Walk<2>& walk = copy.walk;
  const int64_t row_bytes = walk.dims[walk.rank - 1] * size_of(copy.dtype);
  // Scattered writes that bypass the cache cost less than scattered reads.
  const bool reads_forward = std::all_of(walk.strides.begin(), walk.strides.begin() + walk.rank,
                                         [](const auto& strides) { return strides[source] > 0; });
  const bool follows_source = stream && reads_forward && is_whole_lines(copy.y, row_bytes);
  return with_longer_tiles(follows_source ? in_order_of(source, walk) : walk);
}

/// For elements of one or two bytes, in contiguous rows.
void copy_byte_rows(const TileInput x, const TileOutput y, DType dtype) {
  const int64_t size = size_of(dtype);
  const auto copy = [&](auto bytes) {
    for (int64_t row = 0; row < y.rows; ++row) {
      std::memcpy(static_cast<char*>(y.data) + row * y.row_stride * size,
                  static_cast<const char*>(x.data) + row * x.row_stride * size, bytes);
    }
  };
  // Flipping or turning an RGB picture moves pixel by pixel, which is not worth a call each.
  if (y.count * size == 3) return copy(std::integral_constant<int, 3>());
  copy(y.count * size);
}

template <class Move>
void copy_rows(kernels::Copy copy, bool stream, const Move& move) {
  if (copy.walk.strides[copy.walk.rank - 1][source] == 1) copy.walk = order_of_rows(copy, stream);
  parallel_tiles(copy.walk, 1, stream, [&](const WalkTile<2>& tile) {
    move(tile.input(0, copy.x, copy.dtype), {advanced(copy.y, tile.offsets[1], copy.dtype),
                                             tile.rows, tile.count, tile.row_strides[1], stream});
  });
}

/// `x` is contiguous along the axis `down`, and `y` along the last. Blocks that fit the nearest
/// cache let both be touched a whole line at a time.
void transpose(const kernels::Copy& copy, int down, bool stream, const ElementRoutines& routines) {
  constexpr int64_t block_elements = 4096;
  const kernels::Walk<2>& walk = copy.walk;
  const int across = walk.rank - 1;
  const int64_t height = walk.dims[down];
  const int64_t width = walk.dims[across];
  const auto side_beside = [](int64_t other) {
    return block_elements / static_cast<int64_t>(std::bit_ceil(std::min<uint64_t>(other, 64)));
  };
  const int64_t block_width = side_beside(height);
  const int64_t block_height = side_beside(width);
  kernels::Walk<2> planes;
  for (int axis = 0; axis < across; ++axis) {
    if (axis != down) planes.append(walk.dims[axis], walk.strides[axis]);
  }

  const int64_t columns = kernels::divide_up(width, block_width);
  const int64_t blocks = kernels::divide_up(height, block_height) * columns;
  const int64_t x_stride = walk.strides[across][0];
  const int64_t y_stride = walk.strides[down][1];
  const int64_t cost = std::min(height, block_height) * std::min(width, block_width);
  struct Block {
    TileInput x;
    TileOutput y;
  };
  const auto block_at = [&](int64_t task) {
    const auto plane = planes.offsets(task / blocks);
    const int64_t row = task % blocks / columns * block_height;
    const int64_t column = task % blocks % columns * block_width;
    return Block{
        {advanced(copy.x, plane[source] + column * x_stride + row, copy.dtype), x_stride, 1},
        {advanced(copy.y, plane[target] + row * y_stride + column, copy.dtype),
         std::min(block_height, height - row), std::min(block_width, width - column), y_stride,
         stream}};
  };
  const auto bytes_between = [](const void* from, const void* to) {
    return static_cast<const std::byte*>(to) - static_cast<const std::byte*>(from);
  };
  parallel_for(planes.count() * blocks, grain_for(cost), [&](int64_t begin, int64_t end) {
    alignas(cache_line) std::array<double, block_elements> staged;
    Block block = block_at(begin);
    for (int64_t task = begin; task < end; ++task) {
      const Block next = block_at(std::min(task + 1, end - 1));
      const int64_t x_lead = bytes_between(block.x.data, next.x.data);
      if (stream) {
        // Streamed stores must finish one cache line before they start the next.
        const int64_t count = block.y.count;
        routines.transpose(block.x, {staged.data(), block.y.rows, count, count, false}, x_lead, 0);
        routines.copy({staged.data(), 1, count}, block.y);
      } else {
        routines.transpose(block.x, block.y, x_lead, bytes_between(block.y.data, next.y.data));
      }
      block = next;
    }
    finish_stores(stream);
  });
}

}  // namespace

kernels::Path run_tuned(const kernels::Copy& unordered) {
  if (unordered.walk.count() < fewest_tuned_elements) return kernels::declined;
  const kernels::Copy copy{unordered.dtype, in_order_of(target, unordered.walk), unordered.x,
                           unordered.y};
  const auto [x_stride, y_stride] = copy.walk.strides[copy.walk.rank - 1];
  if (y_stride != 1) return kernels::declined;

  const ElementRoutines* routines = bit_routines(copy.dtype);
  if (!routines) {
    if (x_stride != 1 || !element_routines(DType::f32)) return kernels::declined;
    copy_rows(copy, false,
              [&](const TileInput& x, const TileOutput& y) { copy_byte_rows(x, y, copy.dtype); });
    return "rows";
  }
  // What a broadcast repeats is read once.
  int64_t read = 1;
  for (int axis = 0; axis < copy.walk.rank; ++axis) {
    if (copy.walk.strides[axis][source] != 0) read *= copy.walk.dims[axis];
  }
  const bool stream = outgrows_cache((read + copy.walk.count()) * size_of(copy.dtype));
  if (x_stride != 0 && x_stride != 1) {
    for (int axis = 0; axis < copy.walk.rank - 1; ++axis) {
      if (copy.walk.strides[axis][0] != 1) continue;
      const int64_t row_bytes = copy.walk.strides[axis][target] * size_of(copy.dtype);
      transpose(copy, axis, stream && is_whole_lines(copy.y, row_bytes), *routines);
      return "transpose";
    }
  }
  copy_rows(copy, stream, routines->copy);
  return "rows";
}

/// The parts take turns at a few rows each, so that the whole tensor passes through the cache once.
kernels::Path copy_bands(const std::vector<kernels::Copy>& copies) {
  constexpr int64_t bytes_per_turn = 64 << 10;
  const DType dtype = copies[0].dtype;
  const int64_t rows = copies[0].walk.dims[0];
  const ElementRoutines* routines = bit_routines(dtype);
  int64_t width = 0;
  for (const kernels::Copy& copy : copies) {
    const kernels::Walk<2>& walk = copy.walk;
    const bool is_band = walk.rank == 2 && walk.dims[0] == rows && walk.strides[1][source] == 1 &&
                         walk.strides[1][target] == 1;
    if (!is_band) return kernels::declined;
    width += walk.dims[1];
  }
  const int64_t turn = bytes_per_turn / (width * size_of(dtype));
  if (!routines || turn == 0 || rows <= turn) return kernels::declined;
  // Lines that are written in turns are hard to fetch ahead, so streaming pays at half the size.
  const bool stream = outgrows_cache(4 * rows * width * size_of(dtype));
  parallel_for(
      kernels::divide_up(rows, turn), grain_for(turn * width), [&](int64_t begin, int64_t end) {
        for (int64_t first = begin * turn; first < end * turn; first += turn) {
          for (const kernels::Copy& copy : copies) {
            const auto [x_step, y_step] = copy.walk.strides[0];
            routines->copy({advanced(copy.x, first * x_step, dtype), 1, x_step},
                           {advanced(copy.y, first * y_step, dtype), std::min(turn, rows - first),
                            copy.walk.dims[1], y_step, stream});
          }
        }
        finish_stores(stream);
      });
  return "bands";
}

kernels::Path run_tuned(const kernels::Fill& fill) {
  if (fill.count < fewest_tuned_elements) return kernels::declined;
  const ElementRoutines* routines = bit_routines(fill.dtype);
  if (!routines) return kernels::declined;
  const auto narrow = static_cast<uint32_t>(fill.bits);
  const void* element = size_of(fill.dtype) == 4 ? static_cast<const void*>(&narrow) : &fill.bits;
  const bool stream = outgrows_cache(fill.count * size_of(fill.dtype));
  parallel_elements(fill.count, 1, stream, [&](int64_t begin, int64_t end) {
    routines->copy({element, 0, 0},
                   {advanced(fill.y, begin, fill.dtype), 1, end - begin, 0, stream});
  });
  return "simd";
}

}  // namespace spool::cpu
