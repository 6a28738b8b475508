#include "io/origin.h"

#include <algorithm>
#include <cmath>

#include "core/elements.h"
#include "core/tensor_access.h"
#include "io/disk/input.h"

namespace spool::detail {
namespace {

/// What `x` holds that `rule` forbids, or null.
const char* forbidden_value(const Tensor& x, Savable rule) {
  if (x.dtype() != DType::f32 && x.dtype() != DType::f64) return nullptr;
  const Tensor on_host = TensorAccess::transfer(x);
  return visit_float(x.dtype(), [&]<class T>(T) -> const char* {
    for (const T value : on_host.values<T>()) {
      if (std::isfinite(value)) continue;
      if (std::isnan(value)) return "a NaN";
      if (rule == Savable::finite) return "an infinity";
    }
    return nullptr;
  });
}

}  // namespace

std::string LayoutRecord::text() const {
  if (layout == WeightLayout::unknown) return {};
  return std::string(layout == WeightLayout::spool ? "spool" : "pytorch") +
         (edited ? ", edited" : "");
}

LayoutRecord LayoutRecord::parse(std::string_view text) {
  for (const WeightLayout layout : {WeightLayout::spool, WeightLayout::pytorch}) {
    const LayoutRecord record{layout, text.ends_with("edited")};
    if (record.text() == text) return record;
  }
  return {};
}

void Origin::add(const Tensor& x, Savable rule) { originals.emplace(TensorAccess::id(x), rule); }

void Origin::attach_to(TensorMap& tensors) && {
  for (auto& [name, x] : tensors) {
    if (record.layout == WeightLayout::unknown || record.edited || TensorAccess::stamp(x)) continue;
    TensorAccess::set_stamp(
        x, record.layout == WeightLayout::spool ? spool_weight_stamp : pytorch_weight_stamp);
  }
  tensors.origin_ = std::make_shared<const Origin>(std::move(*this));
}

const Origin& Origin::of(const TensorMap& tensors) {
  static const Origin none;
  return tensors.origin_ ? *tensors.origin_ : none;
}

WeightLayout layout_of(const Tensor& x) {
  const uint64_t stamp = x.defined() && x.rank() >= 2 ? TensorAccess::stamp(x) : 0;
  if (stamp == parameter_stamp || stamp == spool_weight_stamp) return WeightLayout::spool;
  return stamp == pytorch_weight_stamp ? WeightLayout::pytorch : WeightLayout::unknown;
}

LayoutRecord layout_of(const TensorMap& tensors) {
  LayoutRecord record = Origin::of(tensors).record;
  for (const auto& [name, x] : tensors) {
    if (record.layout == WeightLayout::unknown) record.layout = layout_of(x);
  }
  record.edited |= std::ranges::any_of(tensors, [&](const auto& named) {
    const Tensor& x = named.second;
    return x.defined() && x.rank() >= 2 && layout_of(x) != record.layout;
  });
  return record;
}

void check_savable(std::string_view path, const TensorMap& tensors) {
  const auto& originals = Origin::of(tensors).originals;
  for (const auto& [name, x] : tensors) {
    if (!x.defined()) fail(path, "cannot be written: tensor {} is undefined", in_quotes(name));
    const auto original = originals.find(TensorAccess::id(x));
    if (original == originals.end()) continue;
    if (const char* value = forbidden_value(x, original->second)) {
      fail(path,
           "nothing was saved, because {} holds {}; go back to the last good weights, and find "
           "the cause with a NanDetector",
           in_quotes(name), value);
    }
  }
}

}  // namespace spool::detail
