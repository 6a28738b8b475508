#pragma once

#include <spool/op.h>

#include "core/tensor_access.h"

namespace spool::detail {

/// What a built-in op's optional `view` works with. It declares, without reading a value, which
/// outputs are elements that exist already. `forward` then writes the others, if there are any, and
/// never gives one with `set_output`. Neither runs when every output is empty.
struct Views {
  Inputs inputs;
  std::span<const TensorSpec> specs;
  std::span<Tensor> outputs;

  /// The output is the consecutive elements of `source` from `offset` on.
  void declare(int output, const Tensor& source, int64_t offset = 0) const {
    outputs[output] = TensorAccess::view(source, specs[output].shape, offset);
  }
};

}  // namespace spool::detail
