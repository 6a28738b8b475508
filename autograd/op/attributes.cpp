#include "autograd/op/attributes.h"

#include <algorithm>

#include "core/fail.h"

namespace spool::detail {
namespace {

const auto& shown(const auto& value) { return value; }
double shown(Attributes::Real real) { return real.value; }

}  // namespace

std::string_view Attributes::take_name(std::string_view& names) {
  const std::string_view name = names.substr(0, names.find(','));
  names.remove_prefix(std::min(name.size() + 2, names.size()));
  return name;
}

std::span<const Attributes::Value> Attributes::operator[](std::string_view name) const {
  const auto found = lists_.find(name);
  return found == lists_.end() ? std::span<const Value>() : found->second;
}

double Attributes::real(std::string_view name) const {
  const Value& value = lists_.at(name).front();
  const auto* real = std::get_if<Real>(&value);
  return real ? real->value : static_cast<double>(std::get<int64_t>(value));
}

std::string Attributes::text() const {
  std::string text;
  for (const auto& [name, values] : lists_) {
    text += fmt::format("{}{}", text.empty() ? "" : " ", name);
    for (const Value& value : values) {
      text += &value == values.data() ? '=' : ',';
      text += std::visit([](const auto& one) { return fmt::format("{}", shown(one)); }, value);
    }
  }
  return text;
}

}  // namespace spool::detail
