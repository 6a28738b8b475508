// A GPU's first work, which shows whether its driver, libraries and kernels compute rightly.
#pragma once

#include <string>

#include "devices/gpu.h"

namespace spool::kernels {

/// Runs a few tiny kernels on a GPU that nobody has used yet. Describes the first result that is
/// not the CPU's, or returns an empty string. It leaves no trace in any statistics or PathLog.
std::string first_wrong_result(Gpu& gpu);

}  // namespace spool::kernels
