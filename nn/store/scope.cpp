#include <spool/store.h>
#include <spool/tape.h>

#include "core/fail.h"
#include "io/text.h"
#include "nn/store/first_value.h"
#include "nn/store/store_state.h"

namespace spool {
namespace {

Parameter add_entry(detail::StoreState& store, const std::string& name, const Tensor& value,
                    const ParameterOptions& options) {
  if (name == "__metadata__") detail::fail(name, "safetensors reserves this name; choose another");
  if (options.trainable && !is_floating(value.dtype())) {
    detail::fail(name, "it is {}, which has no gradient; set .trainable = false", value.spec());
  }
  const Parameter parameter(name, value);
  using enum detail::ParameterKind;
  detail::ParameterAccess::state(parameter)->kind = !options.trainable ? untrained
                                                    : options.role == Role::linear_weight
                                                        ? dense_weight
                                                        : trained;
  if (!store.add({parameter, options.role, options.trainable})) {
    detail::fail(name,
                 "the store already has an entry of this name; give each layer a scope of its own, "
                 "or copy a layer to share its weights");
  }
  return parameter;
}

}  // namespace

Scope::Scope(std::shared_ptr<detail::StoreState> state, std::string path)
    : state_(std::move(state)), path_(std::move(path)) {}

Scope Scope::operator/(std::string_view name) const {
  if (name.empty() || name.starts_with('.') || name.ends_with('.') ||
      name.find("..") != std::string_view::npos) {
    detail::fail("Scope", "the name '{}' under '{}' has an empty part", name, path_);
  }
  if (!detail::is_utf8(name) || name.find('\0') != std::string_view::npos) {
    detail::fail("Scope",
                 "the name '{}' under '{}' could not be saved: it must be UTF-8, without NUL",
                 detail::as_utf8(name.substr(0, name.find('\0'))), path_);
  }
  return {state_, path_.empty() ? std::string(name) : fmt::format("{}.{}", path_, name)};
}

Parameter Scope::parameter(std::string_view name, const Shape& shape, Init init,
                           const ParameterOptions& options) const {
  return parameter(name, detail::FirstValue::draw(*this / name, shape, init, options.role),
                   options);
}

Parameter Scope::parameter(std::string_view name, const Tensor& value,
                           const ParameterOptions& options) const {
  const StoreOptions& store = state_->options;
  const DType dtype = is_floating(value.dtype()) ? store.dtype : value.dtype();
  return add_entry(*state_, (*this / name).path_, to(cast(detach(value), dtype), store.device),
                   options);
}

Generator Scope::generator(std::string_view name) const {
  const std::string path = (*this / name).path_;
  const auto seed = static_cast<int64_t>(detail::seed_for_name(state_->options.seed, path));
  return Generator(add_entry(*state_, path, tensor<int64_t>({seed, 0}),
                             {.role = Role::random_state, .trainable = false}),
                   state_->options.stream);
}

}  // namespace spool
