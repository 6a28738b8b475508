#pragma once

#include "devices/kernels/pool.h"

namespace spool::cpu {

/// A max pool's gradient, by adding each output's to the input that won. A gather looks at every
/// window that holds an input, so this is faster where windows overlap much.
void scatter_to_winners(const kernels::WinnerRoute& route);

}  // namespace spool::cpu
