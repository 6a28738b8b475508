#pragma once

#include <spool/evaluation.h>
#include <spool/function.h>

#include <vector>

#include "flags.h"

namespace inception {

/// Makes the output folder. Throws if an output cannot be written, or would replace earlier work,
/// another output or an input, so that this shows before training and not after it.
void prepare_outputs(const Flags& flags, const std::vector<std::string>& data_files);

/// As ONNX, for any number of such `images`.
void save_net(const std::string& path, const spool::Function& net, const spool::Tensor& images);

/// As CSV, with a row for each true class and a column for each guess.
void save_confusion(const std::string& path, const spool::ConfusionMatrix& confusion);

}  // namespace inception
