#pragma once

#include "tests/support/check.h"

namespace spool::testing {

/// Runs every file in tests/cases.
Outcome passes_conformance_cases(Device device);

}  // namespace spool::testing
