#pragma once

#include <spool/lbfgs.h>

#include <map>

#include "autograd/tape/shared_state.h"

namespace spool::detail {

/// One iteration's move and the gradient's change over it, as flat vectors, and their dot product.
struct Secant {
  Tensor move;
  Tensor change;
  double curvature;
};

struct LBFGSState {
  LBFGSOptions options;
  int64_t iterations = 0;
  /// A flat vector has their elements, in the order of their names.
  std::map<std::string, Parameter> parameters = {};
  std::vector<Secant> history = {};  ///< The oldest first.
  bool is_stepping = false;
  StateMutex mutex = {};
};

}  // namespace spool::detail
