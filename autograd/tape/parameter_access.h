#pragma once

#include <spool/parameter.h>

#include "autograd/op/mapping.h"
#include "autograd/op/observer.h"
#include "autograd/tape/shared_state.h"

namespace spool::detail {

struct ParameterState {
  std::string name;
  ParameterKind kind = ParameterKind::trained;
  /// An optimiser may overwrite it while TensorAccess::is_sole_owner holds, and must then `set` it.
  Tensor value;
  bool frozen = false;
  /// Its own value while a WeightAverage has lent it another. Undefined otherwise.
  Tensor displaced = {};
  /// Which call of vmap made it, or 0.
  uint64_t made_in_mapping = this_thread().mapping ? this_thread().mapping->id() : 0;
  StateMutex mutex = {};

  /// Takes a value of the same spec, under an identity of its own.
  void set(Tensor new_value);
};

/// For whatever would take an average for the weight, or be undone at the end of `with_weights`.
void require_own_value(std::string_view subject, const ParameterState& parameter);

struct ParameterAccess {
  static const std::shared_ptr<ParameterState>& state(const Parameter& parameter) {
    return parameter.state_;
  }
};

inline Held<ParameterState> hold(const Parameter& parameter) {
  return Held(ParameterAccess::state(parameter));
}

}  // namespace spool::detail
