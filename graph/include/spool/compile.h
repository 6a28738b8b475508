#pragma once

#include <spool/function.h>

namespace SPOOL_API spool {

/// A function that does what `f` does, faster. `f` still runs on every call, so it may capture,
/// branch and change whatever it likes. Its ops wait until it returns or reads a value, and then
/// run fused. Any number of threads may call the result.
Function compile(const Function& f);

}  // namespace spool
