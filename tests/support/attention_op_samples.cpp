#include "tests/support/op_samples.h"

namespace spool::testing {

OpSamples attention_op_samples() { return {}; }

}  // namespace spool::testing
