#include "ops/shared/families.h"

namespace spool {

detail::OpTypes detail::recurrent_ops() { return {}; }

}  // namespace spool
