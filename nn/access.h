#pragma once

namespace spool::detail {

struct NnAccess {
  /// The state behind a Scope, ParameterStore or Metrics, which locks itself.
  template <class Handle>
  static auto& state(const Handle& handle) {
    return *handle.state_;
  }
  /// That of an Optimizer, a DataLoader and the like, for Held.
  template <class Handle>
  static const auto& shared(const Handle& handle) {
    return handle.state_;
  }
};

}  // namespace spool::detail
