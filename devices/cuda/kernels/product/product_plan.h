// Which tile a product on a GPU uses, and how many blocks share its terms.
#pragma once

#include <algorithm>
#include <limits>

#include "devices/cuda/kernels/executor/block.h"

namespace spool::cuda {

/// A block has four warps. Where fewer cover its tile, they also share out each step's terms.
struct TileShape {
  static constexpr int threads = 4 * warp_threads;
  int rows;
  int columns;
  int depth;  ///< The terms in a step.
  int warp_rows;
  int warp_columns;
  int width;  ///< How many floats each access to global memory moves.
};

struct TileChoice {
  TileShape shape;
  /// Multiply-adds in each clock of a multiprocessor, of a possible 128. It is an estimate, from
  /// their share of the loop's instructions.
  double speed;
};

inline constexpr std::array tile_choices{
    TileChoice{{128, 64, 16, 64, 32, 4}, 100},  //
    TileChoice{{64, 32, 32, 32, 32, 4}, 85},    //
    TileChoice{{32, 32, 32, 32, 32, 4}, 75},    //
    TileChoice{{64, 16, 32, 64, 16, 4}, 70},    //
    TileChoice{{128, 32, 16, 32, 32, 1}, 70},   //
    TileChoice{{32, 32, 32, 32, 32, 1}, 55},    //
};

struct ProductPlan {
  std::size_t choice = 0;
  int64_t steps_in_run = 1;
};

/// By an estimate from the shapes alone, so that every run and every GPU adds in the same order.
inline ProductPlan plan_product(int64_t rows, int64_t columns, int64_t terms, int width) {
  ProductPlan best;
  double fewest_clocks = std::numeric_limits<double>::infinity();
  for (std::size_t choice = 0; choice < tile_choices.size(); ++choice) {
    const auto& [shape, speed] = tile_choices[choice];
    if (shape.width != width) continue;
    const int64_t tiles = divide_up(rows, shape.rows) * divide_up(columns, shape.columns);
    const int64_t steps = divide_up(terms, shape.depth);
    // Few tiles leave a GPU idle, so try runs of terms that give each multiprocessor `fill` blocks.
    for (const int64_t fill : {0, 1, 2, 3, 4, 6}) {
      const int64_t steps_in_run =
          divide_up(steps, std::max<int64_t>(1, fill * multiprocessors / tiles));
      const int64_t runs = divide_up(steps, steps_in_run);
      const auto turns = static_cast<double>(divide_up(tiles * runs, multiprocessors));
      // Guesses: a block's start and end cost 16 terms, and adding up runs a launch and its reads.
      const double work = static_cast<double>(steps_in_run * shape.depth) + 16;
      double clocks = (turns + 0.5) * work * shape.rows * shape.columns / speed;
      if (runs > 1) clocks += 5000 + static_cast<double>(runs * rows * columns) / 250;
      if (clocks >= fewest_clocks) continue;
      fewest_clocks = clocks;
      best = {choice, steps_in_run};
    }
  }
  return best;
}

}  // namespace spool::cuda
