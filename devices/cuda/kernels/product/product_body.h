// A block's share of a convolution as a matrix product: a tile of results, over a run of terms.
#pragma once

#include "devices/cuda/kernels/product/product_output.h"
#include "devices/cuda/kernels/product/product_plan.h"
#include "devices/cuda/kernels/product/tile.h"
#include "devices/portable/rules/reducer.h"

namespace spool::cuda {

/// Adds up the runs' sums, which are [runs, rows, packs].
template <int width>
struct RunReducer {
  using Value = Pack<double, width>;
  ProductOutput<width> output;
  Divisor packs;
  const Pack<float, width>* sums;

  SPOOL_HD Value load(portable::ReducePosition at) const {
    return converted<double>(sums[at.offset]);
  }
  SPOOL_HD Value combine(const Value& a, const Value& b) const { return a + b; }
  SPOOL_HD void store(int64_t index, const Value& total) const {
    auto row = static_cast<int32_t>(index);
    const int32_t column = packs.peel(row) * width;
    output.finish(row, column, converted<float>(total));
  }
};

/// One thread's share of filling a panel: one term, for a few indices.
template <class Matrix, class Target, int width>
class PanelFiller {
 public:
  SPOOL_HD void aim(const Matrix& matrix, int32_t first_index, int thread) {
    SPOOL_UNROLL_ALL
    for (int i = 0; i < count; ++i) {
      places_[i] = Matrix::template place<true>(matrix.index, first_index + index_of(thread, i));
    }
  }

  SPOOL_HD void fill(const Matrix& matrix, int32_t first_term, int thread, Target& panel) const {
    const int term = Target::adjacent_terms ? thread % in_line * width : thread / in_line;
    const auto along =
        Matrix::template place<!Target::adjacent_terms>(matrix.term, first_term + term);
    SPOOL_UNROLL_ALL
    for (int i = 0; i < count; ++i) {
      const auto place = places_[i] + along;
      const bool reads = matrix.has(place);
      start_copy<width>(panel.values + Target::offset(index_of(thread, i), term),
                        matrix.data + (reads ? Matrix::offset(place) : 0), reads);
    }
  }

 private:
  static constexpr int threads = TileShape::threads;
  static constexpr int count = Target::length * Target::depth / width / threads;
  /// How many threads work side by side in one line of the panel.
  static constexpr int in_line =
      Target::adjacent_terms ? Target::depth / width : threads / Target::depth;

  SPOOL_HD static int index_of(int thread, int i) {
    return Target::adjacent_terms ? thread / in_line + i * (threads / in_line)
                                  : (thread % in_line + i * in_line) * width;
  }

  std::array<typename Matrix::Place, count> places_;
};

template <TileShape shape, kernels::ConvPass pass>
struct ProductBody {
  static constexpr int threads = TileShape::threads;
  static constexpr int resident_blocks = shape.warp_rows * shape.warp_columns > 1024 ? 3 : 4;
  static constexpr int width = shape.width;
  static constexpr int warps_across = shape.columns / shape.warp_columns;
  static constexpr int warps_in_slice = shape.rows / shape.warp_rows * warps_across;
  static constexpr int slices = 4 / warps_in_slice;
  static constexpr int own_rows = shape.warp_rows / 8;
  static constexpr int own_columns = shape.warp_columns / 4;

  using Left = Panel<shape.rows, shape.depth, pass != kernels::ConvPass::filter_grad>;
  using Right = Panel<shape.columns, shape.depth, pass == kernels::ConvPass::input_grad>;
  using Tile = WarpTile<Left, Right, own_rows, own_columns>;
  using Values = Pack<float, width>;

  /// While one stage is multiplied, the others are on their way from global memory.
  struct Stage {
    Left left;
    Right right;
  };
  static constexpr int stages = std::min<int>(4, (48 << 10) / sizeof(Stage));

  union Shared {
    Stage stage[stages];
    Panel<shape.rows, shape.columns, true> sums[slices];
  };

  struct Own {
    PanelFiller<GatheredMatrix, Left, width> left;
    PanelFiller<StridedMatrix, Right, width> right;
    float sums[own_rows][own_columns];
  };

  GatheredMatrix left;
  StridedMatrix right;
  ProductOutput<width> output;
  Divisor tiles_across;
  Divisor tiles_down;
  int32_t steps_in_run;
  float* run_sums;  ///< Null if there is one run.

  SPOOL_HD void operator()(Block block, Shared& shared) const {
    int32_t run = block.index;
    const int32_t first_column = tiles_across.peel(run) * shape.columns;
    const int32_t first_row = tiles_down.peel(run) * shape.rows;
    const int32_t first_term = run * steps_in_run * shape.depth;
    const int32_t steps_left = (left.term.count - first_term - 1) / shape.depth + 1;
    const int32_t steps = steps_left < steps_in_run ? steps_left : steps_in_run;

    PerThread<Own, threads> own;
    const auto fetch = [&](int thread, int32_t step, Stage& stage) {
      if (step < steps) {
        own[thread].left.fill(left, first_term + step * shape.depth, thread, stage.left);
        own[thread].right.fill(right, first_term + step * shape.depth, thread, stage.right);
      }
      group_copies();
    };
    block.each([&](int thread) {
      own[thread] = {};
      own[thread].left.aim(left, first_row, thread);
      own[thread].right.aim(right, first_column, thread);
      SPOOL_UNROLL(1)
      for (int step = 0; step < stages - 1; ++step) fetch(thread, step, shared.stage[step]);
      await_copies<stages - 2>();
    });
    SPOOL_UNROLL(1)
    for (int step = 0, ready = 0, spare = stages - 1; step < steps; ++step) {
      block.each([&](int thread) {
        fetch(thread, step + stages - 1, shared.stage[spare]);
        const WarpSeat seat = seat_of(thread);
        const Stage& stage = shared.stage[ready];
        SPOOL_UNROLL_ALL
        for (int term = 0; term < shape.depth / slices; term += Tile::terms) {
          Tile::add(stage.left, stage.right, seat, seat.term + term, own[thread].sums);
        }
        await_copies<stages - 2>();
      });
      spare = ready;
      ready = ready + 1 == stages ? 0 : ready + 1;
    }

    // By way of shared memory, so that neighbouring threads write neighbouring results.
    block.each([&](int thread) {
      const WarpSeat seat = seat_of(thread);
      auto& sums = shared.sums[thread / warp_threads / warps_in_slice];
      SPOOL_UNROLL_ALL
      for (int i = 0; i < own_rows; ++i) {
        SPOOL_UNROLL_ALL
        for (int j = 0; j < own_columns; ++j) {
          sums.values[sums.offset(Tile::row(seat, i), Tile::column(seat, j))] =
              own[thread].sums[i][j];
        }
      }
    });
    block.finally([&](int thread) { write(shared, first_row, first_column, run, thread); });
  }

  SPOOL_HD static WarpSeat seat_of(int thread) {
    const int warp = thread / warp_threads;
    return {warp % warps_in_slice / warps_across * shape.warp_rows,
            warp % warps_across * shape.warp_columns,
            warp / warps_in_slice * (shape.depth / slices), thread % warp_threads};
  }

  /// A thread has one pack of columns, in every `row_step`th row.
  SPOOL_HD void write(const Shared& shared, int32_t first_row, int32_t first_column, int32_t run,
                      int thread) const {
    constexpr int row_step = threads / (shape.columns / width);
    constexpr int count = shape.rows / row_step;
    const int column = thread % (shape.columns / width) * width;
    const int top = thread / (shape.columns / width);
    const int32_t columns = right.index.count;
    const int32_t own_column = first_column + column;
    const int32_t rows = own_column < columns ? left.index.count - first_row - top : 0;
    const auto row = [&](int i) { return first_row + top + i * row_step; };
    const auto offset = [&](int i) {
      constexpr bool is_even = pass != kernels::ConvPass::input_grad;
      return output.rows.template at<is_even>(row(i)) + own_column;
    };
    const auto sum = [&](int i) {
      const int at = shared.sums[0].offset(top + i * row_step, column);
      Values total = *reinterpret_cast<const Values*>(shared.sums[0].values + at);
      for (int slice = 1; slice < slices; ++slice) {
        total = total + *reinterpret_cast<const Values*>(shared.sums[slice].values + at);
      }
      return total;
    };
    if (run_sums) {
      SPOOL_UNROLL_ALL
      for (int i = 0; i < count; ++i) {
        if (i * row_step < rows) {
          *reinterpret_cast<Values*>(run_sums + (run * left.index.count + row(i)) * columns +
                                     own_column) = sum(i);
        }
      }
      return;
    }
    // Every load is under way before the first store, which might alias it.
    Values bases[count]{};
    SPOOL_UNROLL_ALL
    for (int i = 0; i < count; ++i) {
      if (i * row_step < rows) bases[i] = output.base(offset(i), own_column);
    }
    uint32_t unwritten = 0;
    SPOOL_UNROLL_ALL
    for (int i = 0; i < count; ++i) {
      if (i * row_step < rows && !output.store(offset(i), sum(i) + bases[i])) unwritten |= 1U << i;
    }
    SPOOL_UNROLL(1)
    for (int i = 0; unwritten != 0; ++i, unwritten >>= 1) {
      if (unwritten & 1) output.repair(offset(i), sum(i) + output.base(offset(i), own_column));
    }
  }
};

}  // namespace spool::cuda
