// Runs the bf16 kernels on any CPU, with scalar code in place of their instructions.
#pragma once

#include "tests/support/kernel_choice.h"

namespace spool::testing {

/// Runs `action` with the twin on each vector target, and then with the CPU's own instructions if
/// it has any. Rounding seems free meanwhile, so every contraction that may round does.
void for_each_bf16_kernel(Action action);

}  // namespace spool::testing
