#include <spool/tape.h>

#include "autograd/op/primitives.h"
#include "autograd/tape/parameter_access.h"
#include "core/fail.h"
#include "core/tensor_access.h"

namespace spool {
namespace {

const void* key_of(const Parameter& parameter) {
  return detail::ParameterAccess::state(parameter).get();
}

}  // namespace

const Tensor& Gradients::operator[](const Parameter& parameter) const& {
  const auto found = places_.find(key_of(parameter));
  if (found == places_.end()) {
    detail::fail("Gradients",
                 "parameter '{}' has none: it was not given to the tape, or was unused",
                 parameter.name());
  }
  return entries_[found->second].gradient;
}

const Tensor& Gradients::operator[](const Tensor& watched) const& {
  const auto found = watched_.find(detail::TensorAccess::id(watched));
  if (found == watched_.end()) {
    detail::fail("Gradients", "this {} was not watched; use the tensor that tape.watch(x) returned",
                 watched.spec());
  }
  return found->second;
}

bool Gradients::contains(const Parameter& parameter) const {
  return places_.contains(key_of(parameter));
}

void Gradients::set(const Parameter& parameter, Tensor gradient) {
  if (const Tensor value = parameter.value(); gradient.spec() != value.spec()) {
    detail::fail(parameter.name(), "it is {}, so its gradient cannot be {}", value.spec(),
                 gradient.spec());
  }
  put(parameter, std::move(gradient));
}

void Gradients::put(const Parameter& parameter, Tensor gradient) {
  if (entries_.size() == entries_.capacity()) entries_.reserve(2 * entries_.size() + 1);
  const auto [place, is_new] = places_.try_emplace(key_of(parameter), entries_.size());
  if (is_new) entries_.push_back({parameter, {}});
  entries_[place->second].gradient = std::move(gradient);
}

Gradients& Gradients::operator+=(const Gradients& other) & {
  // The sums come first, so that running out of memory for one leaves this as it was.
  Gradients sums = other;
  for (auto& [parameter, gradient] : sums.entries_) {
    if (contains(parameter)) gradient = detail::add_alike((*this)[parameter], gradient);
  }
  for (auto& [id, gradient] : sums.watched_) {
    if (watched_.contains(id)) gradient = detail::add_alike(watched_.at(id), gradient);
  }
  for (auto& [parameter, gradient] : sums.entries_) put(parameter, std::move(gradient));
  for (auto& [id, gradient] : sums.watched_) watched_[id] = std::move(gradient);
  return *this;
}

}  // namespace spool
