#pragma once

#include <spool/store.h>

namespace spool::detail {

/// Returns `action()`, and blames the layer or entry at `scope` for what that throws.
template <class Action>
auto as_layer(const Scope& scope, const Action& action) {
  try {
    return action();
  } catch (Error& error) {
    if (!scope.path().empty()) error.set_subject(scope.path());
    throw;
  }
}

}  // namespace spool::detail
