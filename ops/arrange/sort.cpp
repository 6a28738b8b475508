#include "ops/shared/families.h"

namespace spool {

detail::OpTypes detail::sort_ops() { return {}; }

}  // namespace spool
