#pragma once

#include <vector>

#include "flags.h"

namespace inception {

/// Makes the output folder. Throws if an output cannot be written, or would replace earlier work,
/// another output or an input, so that this shows before training and not after it.
void prepare_outputs(const Flags& flags, const std::vector<std::string>& data_files);

}  // namespace inception
