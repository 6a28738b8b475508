#include <spool/tape.h>

#include "autograd/op/observer.h"
#include "autograd/tape/open_tapes.h"
#include "autograd/tape/parameter_access.h"
#include "core/fail.h"
#include "core/tensor_access.h"

namespace spool {
namespace {

/// A pending tensor would be lost if its compiled call failed, and the old value with it.
Tensor with_values(Tensor x) {
  if (x.defined() && !detail::TensorAccess::is_ready(x)) {
    detail::finish_pending_work("a parameter was assigned");
    detail::TensorAccess::wait_for(x);
  }
  return x;
}

}  // namespace

Parameter::Parameter(std::string name, const Tensor& value)
    : state_(std::make_shared<detail::ParameterState>()) {
  state_->name = std::move(name);
  state_->set(with_values(value));
}

const std::string& Parameter::name() const& { return state_->name; }

Tensor Parameter::value() const {
  Tensor value = detail::hold(*this)->value;
  if (detail::OpObserver* observer = detail::this_thread().observer)
    observer->observe_parameter(name(), state_->kind, value);
  return value;
}

void Parameter::assign(Tensor value) const {
  value = with_values(std::move(value));
  const detail::Held state(state_);
  if (value.spec() != state->value.spec()) {
    detail::fail(name(), "it is {} and cannot be assigned {}; shape, dtype and device must match",
                 state->value.spec(), value.spec());
  }
  detail::require_own_value("assign", *state);
  state->set(std::move(value));
}

namespace detail {

// With an identity for each value, tapes never confuse two parameters.
void ParameterState::set(Tensor new_value) {
  if (TensorAccess::is_mapped(new_value)) TensorAccess::wait_for(new_value);  // It throws.
  value = detach(std::move(new_value));
  TensorAccess::set_stamp(value, parameter_stamp);
}

void require_own_value(std::string_view subject, const ParameterState& parameter) {
  if (!parameter.displaced.defined()) return;
  fail(subject,
       "'{}' is lent to a WeightAverage, on this thread or another; do this outside with_weights",
       parameter.name);
}

}  // namespace detail
}  // namespace spool
