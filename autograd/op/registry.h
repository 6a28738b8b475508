#pragma once

#include <spool/op.h>

namespace spool::detail {

/// Throws unless the op is built in or its user has registered it.
void require_registered(OpType& type);

}  // namespace spool::detail
