#pragma once

#include <spool/function.h>

#include "autograd/tape/recording.h"

namespace spool::detail {

/// One call of a function, recorded.
struct Trace {
  Trace(const Function& f, std::vector<Tensor> inputs);

  /// The inputs' gradients. With `is_last`, the nodes are freed on the way.
  std::vector<Tensor> pull_back(const char* caller, const std::vector<Tensor>& cotangents,
                                bool is_last);

  Recording recording;
  std::vector<Tensor> leaves;  ///< Without their values.
  std::vector<Tensor> outputs;
};

}  // namespace spool::detail
