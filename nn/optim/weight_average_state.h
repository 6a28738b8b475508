#pragma once

#include <spool/weight_average.h>

#include "autograd/tape/shared_state.h"

namespace spool::detail {

struct AverageState {
  ParameterStore store;
  WeightAverageOptions options;
  int64_t updates = 0;
  std::map<std::string, Tensor> averages = {};
  /// How many calls of `with_weights` are running, and the values that the first one displaced.
  int64_t users = 0;
  std::vector<std::pair<Parameter, Tensor>> displaced = {};
  StateMutex mutex = {};
};

}  // namespace spool::detail
