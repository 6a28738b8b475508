#include <spool/store.h>
#include <spool/tape.h>

#include "core/fail.h"
#include "io/text.h"
#include "nn/store/store_state.h"

namespace spool {
namespace {

// FNV-1a over the seed's bytes and then the name's. Saved models depend on it never changing.
uint64_t seed_for_name(uint64_t seed, std::string_view name) {
  uint64_t hash = 0xCBF29CE484222325;
  const auto absorb = [&hash](uint8_t byte) { hash = (hash ^ byte) * 0x100000001B3; };
  for (int shift = 0; shift < 64; shift += 8) absorb(static_cast<uint8_t>(seed >> shift));
  for (const char letter : name) absorb(static_cast<uint8_t>(letter));
  return hash;
}

Parameter add_entry(detail::StoreState& store, const std::string& name, const Tensor& value,
                    const ParameterOptions& options) {
  if (name == "__metadata__") detail::fail(name, "safetensors reserves this name; choose another");
  if (options.trainable && !is_floating(value.dtype())) {
    detail::fail(name, "it is {}, which has no gradient; set .trainable = false", value.spec());
  }
  const Parameter parameter(name, value);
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
  // Drawn on the CPU in f64, so that neither the store's device nor its dtype changes the draw.
  const Scope entry = *this / name;
  const Generator random(seed_for_name(state_->options.seed, entry.path_));
  const TensorOptions wide{.dtype = DType::f64};
  const Tensor value = detail::as_layer(entry, [&] {
    const auto [first, second] = init.arguments_;
    if (init.kind_ == Init::Kind::uniform) return random.uniform(shape, first, second, wide);
    if (init.kind_ == Init::Kind::normal) return random.normal(shape, first, second, wide);
    return full(shape, first, wide);
  });
  return parameter(name, value, options);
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
  const auto seed = static_cast<int64_t>(seed_for_name(state_->options.seed, path));
  return Generator(add_entry(*state_, path, tensor<int64_t>({seed, 0}),
                             {.role = Role::random_state, .trainable = false}),
                   state_->options.stream);
}

}  // namespace spool
