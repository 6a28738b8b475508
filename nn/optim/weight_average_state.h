#pragma once

#include <spool/weight_average.h>

#include "autograd/tape/parameter_access.h"

namespace spool::detail {

struct AverageState {
  ParameterStore store;
  WeightAverageOptions options;
  int64_t updates = 0;
  std::map<std::string, Tensor> averages = {};
  /// How far rounding has put each above its true value; 0 if absent. Slow averages move by less.
  std::map<std::string, Tensor> errors = {};
  /// How many calls of `with_weights` are running, and the entries that the first one borrowed.
  int64_t users = 0;
  std::vector<std::shared_ptr<ParameterState>> borrowed = {};
  StateMutex mutex = {};
};

}  // namespace spool::detail
