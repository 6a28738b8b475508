#include <fmt/format.h>
#include <spool/store.h>

#include <algorithm>

#include "autograd/tape/parameter_access.h"
#include "core/fail.h"
#include "core/tensor_access.h"
#include "nn/store/store_state.h"

namespace spool {

bool detail::StoreState::add(const Entry& entry) {
  const std::scoped_lock lock(mutex_);
  if (index_by_name_.contains(entry.parameter.name())) return false;
  entries_.push_back(entry);
  index_by_name_.emplace(entry.parameter.name(), entries_.size() - 1);
  return true;
}

std::optional<Parameter> detail::StoreState::find(std::string_view name) const {
  const std::scoped_lock lock(mutex_);
  const auto found = index_by_name_.find(name);
  if (found == index_by_name_.end()) return {};
  return entries_[found->second].parameter;
}

void detail::StoreState::allow_freezing(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  freezable_.insert(name);
}

void detail::StoreState::for_each_under(std::string_view prefix, FunctionRef<void(Entry&)> visit) {
  const std::scoped_lock lock(mutex_);
  const auto visit_current = [&](Entry& entry) {
    const bool was_frozen = entry.frozen = hold(entry.parameter)->frozen;
    visit(entry);
    if (entry.frozen != was_frozen) hold(entry.parameter)->frozen = entry.frozen;
  };
  if (prefix.empty()) {
    for (Entry& entry : entries_) visit_current(entry);
    return;
  }
  auto items = items_under(index_by_name_, prefix);
  if (items.empty()) {
    fail("ParameterStore", "no entry is under '{}'; summary() lists the names", prefix);
  }
  std::ranges::sort(items, {}, [](const auto& item) { return item->second; });
  for (const auto& item : items) visit_current(entries_[item->second]);
}

ParameterStore::ParameterStore(const StoreOptions& options)
    : state_(std::make_shared<detail::StoreState>(options)) {
  if (!detail::is_full_float(options.dtype)) {
    detail::fail("ParameterStore", "its dtype must be f32 or f64, not {}", options.dtype);
  }
}

Scope ParameterStore::root() const { return {state_, ""}; }

StoreOptions ParameterStore::options() const { return state_->options; }

std::vector<ParameterStore::Entry> ParameterStore::entries() const {
  std::vector<Entry> all;
  state_->for_each_under({}, [&](Entry& entry) { all.push_back(entry); });
  return all;
}

Parameter ParameterStore::at(std::string_view name) const {
  const std::optional<Parameter> found = state_->find(name);
  if (!found) {
    detail::fail("ParameterStore", "it has no entry '{}'; summary() lists the names", name);
  }
  return *found;
}

detail::Trainable ParameterStore::trainable(std::string_view prefix) const {
  detail::Trainable parameters;
  state_->for_each_under(prefix, [&](Entry& entry) {
    if (entry.trainable)
      (entry.frozen ? parameters.left_out : parameters).push_back(entry.parameter);
  });
  return parameters;
}

detail::Trainable ParameterStore::trainable_if(
    const std::function<bool(const Parameter&)>& picks) const {
  if (!picks) detail::fail("ParameterStore", "the function given to trainable_if is empty");
  detail::Trainable parameters = trainable();
  std::erase_if(parameters, std::not_fn(picks));
  std::erase_if(parameters.left_out, std::not_fn(picks));
  return parameters;
}

void ParameterStore::freeze(std::string_view prefix) {
  state_->for_each_under(prefix, [&](Entry& entry) { entry.frozen = state_->is_freezable(entry); });
}

void ParameterStore::unfreeze(std::string_view prefix) {
  state_->for_each_under(prefix, [](Entry& entry) { entry.frozen = false; });
}

TensorMap ParameterStore::values() const {
  TensorMap values;
  detail::Origin origin{{detail::WeightLayout::spool}};
  for (const Entry& entry : entries()) {
    origin.add(values[entry.parameter.name()] = entry.parameter.value(),
               detail::savable_values(entry));
  }
  std::move(origin).attach_to(values);
  return values;
}

std::string ParameterStore::summary() const {
  std::size_t name_width = 4;
  std::size_t spec_width = 5;
  for (const auto& [name, value] : values()) {
    name_width = std::max(name_width, name.size());
    spec_width = std::max(spec_width, to_string(value.spec()).size());
  }
  const auto row = [&](std::string_view name, std::string_view spec, const auto& count,
                       std::string_view kind) {
    return fmt::format("{:<{}}  {:<{}}  {:>11}  {}\n", name, name_width, spec, spec_width, count,
                       kind);
  };
  std::string table = row("name", "shape", "values", "kind");
  std::map<std::string_view, int64_t> totals;
  int64_t bytes = 0;
  for (const Entry& entry : entries()) {
    const Tensor value = entry.parameter.value();
    const char* kind = !entry.trainable ? "state" : entry.frozen ? "frozen" : "trainable";
    table += row(entry.parameter.name(), to_string(value.spec()), fmt::group_digits(value.numel()),
                 kind);
    totals[kind] += value.numel();
    bytes += detail::byte_size(value.spec());
  }
  return table + fmt::format("{} trainable, {} frozen and {} state values in {} bytes\n",
                             fmt::group_digits(totals["trainable"]),
                             fmt::group_digits(totals["frozen"]),
                             fmt::group_digits(totals["state"]), fmt::group_digits(bytes));
}

}  // namespace spool
