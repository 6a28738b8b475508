#pragma once

#include <spool/error.h>

namespace SPOOL_API spool {

/// Throws what a save to `path` would, and leaves any file there as it is. Call it before the work
/// that is to be saved.
void check_writable(const std::string& path);

}  // namespace spool
