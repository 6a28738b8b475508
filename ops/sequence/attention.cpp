#include "ops/shared/families.h"

namespace spool {

detail::OpTypes detail::attention_ops() { return {}; }

}  // namespace spool
