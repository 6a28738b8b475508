#pragma once

#include "devices/backend.h"

namespace spool::cpu {

kernels::Path run_tuned(const kernels::Recurrence& kernel);
kernels::Path run_tuned(const kernels::RecurrenceGrad& kernel);

}  // namespace spool::cpu
