// Cuts a walk into the pieces that a SIMD loop handles: rows along its last two dims.
#pragma once

#include <algorithm>

#include "devices/cpu/element/element_routines.h"
#include "devices/cpu/simd/traffic.h"
#include "devices/kernels/walk.h"

namespace spool::cpu {

/// `rows` rows of `count` steps each, from the walk's step number `index`.
template <int operands>
struct WalkTile {
  using Offsets = typename kernels::Walk<operands>::Offsets;

  int64_t index;
  int64_t rows;
  int64_t count;
  Offsets offsets;
  Offsets strides;
  Offsets row_strides;

  TileInput input(int operand, const void* data, DType dtype) const {
    return {advanced(data, offsets[operand], dtype), strides[operand], row_strides[operand]};
  }
};

/// Calls `body(tile)` on tiles that cover the steps from `begin` to `end`. The walk's rank is at
/// least 1.
template <int operands, class Body>
void for_each_tile(const kernels::Walk<operands>& walk, int64_t begin, int64_t end,
                   const Body& body) {
  const int last = walk.rank - 1;
  std::array<int64_t, max_rank> place{};
  WalkTile<operands> tile{begin, 0, 0, {}, walk.strides[last], walk.strides[std::max(last - 1, 0)]};
  const auto move = [&](int axis, int64_t steps) {
    place[axis] += steps;
    for (int i = 0; i < operands; ++i) tile.offsets[i] += steps * walk.strides[axis][i];
  };
  for (int64_t axis = last, rest = begin; rest > 0; rest /= walk.dims[axis--]) {
    move(axis, rest % walk.dims[axis]);
  }

  const int64_t width = walk.dims[last];
  while (tile.index < end) {
    const int64_t left = end - tile.index;
    tile.count = std::min(width - place[last], left);
    tile.rows = tile.count == width && last > 0 ? walk.dims[last - 1] - place[last - 1] : 1;
    if (tile.rows * tile.count > left) tile.rows = left / width;
    body(tile);
    tile.index += tile.rows * tile.count;
    move(last, -place[last]);
    for (int64_t axis = last - 1, carry = tile.rows; axis >= 0; --axis, carry = 1) {
      move(axis, carry);
      if (place[axis] < walk.dims[axis]) break;
      move(axis, -place[axis]);
    }
  }
}

/// The same for the whole walk, in parallel. `cost` is that of one step.
template <int operands, class Body>
void parallel_tiles(const kernels::Walk<operands>& walk, int64_t cost, bool stream,
                    const Body& body) {
  parallel_elements(walk.count(), cost, stream,
                    [&](int64_t begin, int64_t end) { for_each_tile(walk, begin, end, body); });
}

}  // namespace spool::cpu
