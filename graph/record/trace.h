// The ops that a function would run on inputs of some shapes, for writing it in another format.
#pragma once

#include <spool/function.h>

#include "autograd/op/attributes.h"

namespace spool::graph {

struct Trace {
  static constexpr int no_step = -1;

  struct Value {
    /// It has elements unless it depends on an input, or is very large.
    Tensor tensor;
    bool is_known = false;
    int step = no_step;
    int output = 0;  ///< Which of its step's outputs it is, or without a step which input.
    /// The parameter that it is, or was made from.
    std::string parameter = {};
  };

  /// An op, or a composite in place of its parts.
  struct Step {
    std::string name;
    bool is_built_in;
    detail::Attributes attributes;
    std::vector<int> inputs;
    std::vector<int> outputs = {};
  };

  /// The inputs come first.
  std::vector<Value> values;
  std::vector<Step> steps;
  std::vector<int> outputs;
};

/// The function read a value that depends on its inputs, drew random numbers or changed a model.
struct SPOOL_API Untraceable : Error {
  using Error::Error;
};

/// Calls `f` on tensors without elements. Only the ops that need none of them run.
SPOOL_API Trace trace(const Function& f, const std::vector<TensorSpec>& inputs);

}  // namespace spool::graph
