#include "nn/files/strict_load.h"

#include <spool/math.h>
#include <spool/tape.h>

#include "core/fail.h"
#include "core/tensor_access.h"
#include "nn/store/store_state.h"

namespace spool::detail {

Tensor StrictReader::take(const std::string& name, const TensorSpec& expected) {
  const TensorSpec wanted{expected.shape, expected.dtype};
  const auto node = unread_.extract(name);
  if (!node || !node.mapped().defined()) {
    complain(fmt::format("'{}' is missing; it should be {}", name, wanted));
    return {};
  }
  const Tensor& value = node.mapped();
  if (const TensorSpec found{value.shape(), value.dtype()}; found != wanted) {
    complain(fmt::format("'{}' is {} but should be {}", name, found, wanted));
    return {};
  }
  return to(detach(value), expected.device);
}

std::vector<std::string> StrictReader::names_after(const std::string& prefix) const {
  std::vector<std::string> names;
  auto next = unread_.lower_bound(prefix);
  for (; next != unread_.end() && next->first.starts_with(prefix); ++next) {
    names.push_back(next->first.substr(prefix.size()));
  }
  return names;
}

TensorMap StrictReader::take_all(const std::string& prefix) {
  TensorMap taken;
  for (const std::string& name : names_after(prefix)) {
    taken.emplace(name, unread_.extract(prefix + name).mapped());
  }
  return taken;
}

void StrictReader::finish(std::string_view subject) {
  for (const auto& [name, value] : unread_) complain(fmt::format("'{}' is unexpected", name));
  if (!problems_.empty()) {
    std::string list;
    for (const std::string& problem : problems_) list += "\n  " + problem;
    fail(subject, "nothing was loaded, because of {} {}:{}", problems_.size(),
         problems_.size() == 1 ? "mismatch" : "mismatches", list);
  }
  std::vector<std::shared_ptr<ParameterState>> parameters;
  for (const auto& [parameter, value] : values_) {
    TensorAccess::wait_for(value);  // It throws for a mapped one.
    parameters.push_back(ParameterAccess::state(parameter));
  }
  const HeldTogether all(parameters);
  for (const auto& parameter : parameters) require_own_value(subject, all[parameter]);
  for (std::size_t i = 0; i < parameters.size(); ++i) all[parameters[i]].set(values_[i].second);
}

}  // namespace spool::detail
