#pragma once

#include <spool/op.h>

namespace SPOOL_API spool {

/// The names of the built-in ops, then those of the user's.
std::vector<std::string> registered_ops();

}  // namespace spool
