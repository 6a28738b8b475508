#pragma once

#include <vector>

#include "devices/backend.h"

namespace spool::testing {

/// Every pointer of a descriptor that a device may follow. Some may be null.
std::vector<const void*> arrays_of(kernels::Kernel kernel);

}  // namespace spool::testing
