#pragma once

#include <spool/tensor.h>

#include <memory>

namespace SPOOL_API spool {

namespace detail {
struct ParameterState;
struct ParameterAccess;
}  // namespace detail

/// A named variable that holds a Tensor. Copies refer to the same variable, which threads may
/// read and assign at once.
class Parameter {
 public:
  /// One that is in no store. `Scope::parameter` makes those that are saved with a model.
  Parameter(std::string name, const Tensor& value);
  // Moving copies, so that no Parameter is ever empty.
  Parameter(const Parameter&) = default;
  Parameter& operator=(const Parameter&) = default;

  const std::string& name() const&;
  std::string name() const&& { return name(); }
  /// The present value. A tape that was given this parameter tracks it.
  Tensor value() const;

  /// Replaces the value with one of the same shape, dtype and device. Tensors that `value` gave
  /// earlier do not change.
  void assign(Tensor value) const;

  /// Whether both refer to one variable.
  bool operator==(const Parameter&) const = default;

 private:
  friend struct detail::ParameterAccess;

  std::shared_ptr<detail::ParameterState> state_;
};

namespace detail {

/// A vector of parameters that also knows which were left out for being frozen.
struct Trainable : std::vector<Parameter> {
  using vector::vector;
  Trainable(vector parameters = {}) : vector(std::move(parameters)) {}

  vector left_out;
};

}  // namespace detail

}  // namespace spool
