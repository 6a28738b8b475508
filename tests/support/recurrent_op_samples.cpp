#include "tests/support/op_samples.h"

namespace spool::testing {

OpSamples recurrent_op_samples() { return {}; }

}  // namespace spool::testing
