// Strided copies of 4-byte elements.
#include "devices/kernels/copy.h"

#include <algorithm>

#include "devices/cuda/kernels/dispatch.h"
#include "devices/cuda/kernels/executor/table.h"
#include "devices/cuda/kernels/narrow_walk.h"

namespace spool::cuda {
namespace {

/// `Unit` is one 4-byte element, or a pack of them.
template <class Unit>
struct NarrowCopyBody {
  static constexpr int64_t width = sizeof(Unit) / 4;
  NarrowWalk walk;
  const uint32_t* x;
  uint32_t* y;

  SPOOL_HD void operator()(int64_t i) const {
    const auto at = walk.offsets(i * width);
    *reinterpret_cast<Unit*>(y + at[1]) = *reinterpret_cast<const Unit*>(x + at[0]);
  }
};

/// Reads a square by rows and writes it by columns, so that neighbouring threads touch neighbouring
/// memory both times.
struct TransposeBody {
  static constexpr int threads = 256;
  static constexpr int resident_blocks = 1;
  static constexpr int side = warp_threads;
  /// The extra element puts a column's in different banks.
  using Shared = uint32_t[side][side + 1];

  NarrowWalk corners;
  Divisor squares_across;
  Divisor squares_down;
  std::array<int32_t, 2> extents;  ///< x's rows, and their length.
  std::array<int32_t, 2> row_strides;
  const uint32_t* x;
  uint32_t* y;

  SPOOL_HD void operator()(Block block, Shared& square) const {
    int32_t matrix = block.index;
    const int32_t left = squares_across.peel(matrix) * side;
    const int32_t top = squares_down.peel(matrix) * side;
    const auto at = corners.offsets(matrix);
    const auto is_inside = [&](int row, int column) {
      return row < extents[0] - top && column < extents[1] - left;
    };
    block.each([&](int thread) {
      const int column = thread % side;
      for (int first = 0; first < side; first += threads / side) {
        const int row = first + thread / side;
        if (is_inside(row, column))
          square[row][column] = x[at[0] + (top + row) * row_strides[0] + left + column];
      }
    });
    block.finally([&](int thread) {
      const int row = thread % side;
      for (int first = 0; first < side; first += threads / side) {
        const int column = first + thread / side;
        if (is_inside(row, column))
          y[at[1] + (left + column) * row_strides[1] + top + row] = square[row][column];
      }
    });
  }
};

/// Declines unless x and y each run along a long axis, and not the same one.
kernels::Path transpose_squares(const Executor& executor, const kernels::Copy& copy) {
  const kernels::Walk<2>& walk = copy.walk;
  int across = -1;
  int down = -1;
  kernels::Walk<2> corners;
  for (int axis = 0; axis < walk.rank; ++axis) {
    const bool is_long = walk.dims[axis] >= TransposeBody::side / 2;
    if (is_long && across < 0 && walk.strides[axis][0] == 1) {
      across = axis;
    } else if (is_long && down < 0 && walk.strides[axis][1] == 1) {
      down = axis;
    } else {
      corners.append(walk.dims[axis], walk.strides[axis]);
    }
  }
  if (across < 0 || down < 0) return kernels::declined;
  const auto squares = [&](int axis) { return divide_up(walk.dims[axis], TransposeBody::side); };
  const auto pair = [](int64_t a, int64_t b) {
    return std::array{static_cast<int32_t>(a), static_cast<int32_t>(b)};
  };
  executor.blocks(
      corners.count() * squares(down) * squares(across),
      TransposeBody{NarrowWalk(corners), Divisor(squares(across)), Divisor(squares(down)),
                    pair(walk.dims[down], walk.dims[across]),
                    pair(walk.strides[down][0], walk.strides[across][1]),
                    static_cast<const uint32_t*>(copy.x), static_cast<uint32_t*>(copy.y)});
  return "squares";
}

bool is_narrow_copy(const kernels::Copy& copy) {
  return size_of(copy.dtype) == 4 && is_narrow(copy.walk);
}

bool moves_packs(const kernels::Copy& copy) {
  return is_narrow_copy(copy) && runs_in_packs(copy.walk, 0, copy.x) &&
         runs_in_packs(copy.walk, 1, copy.y);
}

template <class Unit>
NarrowCopyBody<Unit> copy_in_units(const kernels::Copy& copy) {
  return {NarrowWalk(copy.walk), static_cast<const uint32_t*>(copy.x),
          static_cast<uint32_t*>(copy.y)};
}

}  // namespace

kernels::Path run_tuned(const Executor& executor, const kernels::Copy& kernel) {
  if (!is_narrow_copy(kernel)) return kernels::declined;
  if (moves_packs(kernel)) {
    executor.map(kernel.walk.count() / lanes, copy_in_units<Words>(kernel));
    return packed_path;
  }
  if (const kernels::Path path = transpose_squares(executor, kernel)) return path;
  executor.map(kernel.walk.count(), copy_in_units<uint32_t>(kernel));
  return narrow_path;
}

kernels::Path run_tuned(const Executor& executor, const std::vector<kernels::Copy>& copies) {
  if (!kernels::settings().tuned || !std::ranges::all_of(copies, moves_packs))
    return kernels::declined;
  TableBody<NarrowCopyBody<Words>, 8> table;
  for (const kernels::Copy& copy : copies) {
    table.add(executor, copy.walk.count() / lanes, copy_in_units<Words>(copy));
  }
  table.launch(executor);
  return "table";
}

}  // namespace spool::cuda
