// Runs test code on a chosen kernel path, instruction set or number of threads.
#pragma once

#include <string>

#include "core/function_ref.h"
#include "devices/backend.h"

namespace spool::testing {

using Action = detail::FunctionRef<void()>;

void with_portable_kernels(Action action);
void with_threads(int count, Action action);

/// Runs `action` once on each SIMD target that both the build and this machine have.
void for_each_simd_target(Action action);

/// The paths of the kernels that `action` launches, in order and separated by spaces.
std::string paths_taken(Action action);

/// The most memory that `action` holds at once, beyond what was live before.
int64_t peak_of(Action action, Device device = {});

}  // namespace spool::testing
