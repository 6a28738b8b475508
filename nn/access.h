#pragma once

#include "autograd/shared_state.h"

namespace spool::detail {

/// Reaches the state behind a Scope, ParameterStore, Optimizer, DataLoader or Metrics.
struct NnAccess {
  template <class Handle>
  static auto& state(const Handle& handle) {
    return *handle.state_;
  }
  /// The same, locked, for an Optimizer or a DataLoader.
  template <class Handle>
  static auto hold(const Handle& handle) {
    return Held(handle.state_);
  }
};

}  // namespace spool::detail
