// The ops that a function would run on inputs of some shapes, for writing it in another format.
#pragma once

#include <spool/function.h>

#include "autograd/op/observer.h"

namespace spool::graph {

struct Trace {
  static constexpr int no_step = -1;

  struct Value {
    /// It has elements unless it depends on an input, or is very large.
    Tensor tensor;
    bool is_known = false;
    int step = no_step;
    int output = 0;  ///< Which of its step's outputs it is, or without a step which input.
    /// The name of the parameter that it is, if any.
    std::string parameter = {};
    detail::ParameterKind kind = {};
    /// It is one, or was computed from one.
    bool is_from_parameter = false;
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

/// Calls `f` on tensors without elements. Only the ops that need none of them run, and of those
/// none whose outputs have `most_growth` bytes more than its inputs.
SPOOL_API Trace trace(const Function& f, const std::vector<TensorSpec>& inputs,
                      int64_t most_growth);

}  // namespace spool::graph
