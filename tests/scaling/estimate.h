// Estimates on one core how far many cores could speed up a piece of work.
#pragma once

#include "core/function_ref.h"

namespace spool::scaling {

struct Options {
  int cores = 32;
  double fork_and_join_ms = 0.005;  ///< Assumed, for each parallel loop.
  int repeats = 6;                  ///< Each task counts with its shortest time.
  bool lists_loops = false;
};

/// Times each task of each parallel loop of `work`, and the serial time between the loops. Prints
/// them by op, with the bound on speed-up that follows. It knows nothing of memory bandwidth.
void print_estimate(detail::FunctionRef<void()> work, const Options& options);

}  // namespace spool::scaling
