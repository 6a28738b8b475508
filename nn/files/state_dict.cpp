#include <spool/arrange.h>
#include <spool/math.h>
#include <spool/reduce.h>
#include <spool/state_dict.h>
#include <spool/tape.h>

#include <algorithm>
#include <optional>

#include "core/fail.h"
#include "core/tensor_access.h"
#include "nn/files/name_matching.h"
#include "nn/files/strict_load.h"
#include "nn/store/store_state.h"

namespace spool {
namespace {

using detail::EntriesByName;
using detail::WeightLayout;

bool has_layout(const ParameterStore::Entry& entry) {
  return entry.role != Role::plain && entry.role != Role::random_state;
}

// For each axis in `layout`, the axis that it is in Spool. In PyTorch, filters of both kinds and
// linear weights all have their last two axes in front, and swapped.
Ints axes_in(WeightLayout layout, const ParameterStore::Entry& entry) {
  const int rank = entry.parameter.value().rank();
  const int moved = layout == WeightLayout::pytorch && has_layout(entry) ? 2 : 0;
  if (rank < moved) {
    detail::fail(entry.parameter.name(), "a filter or a linear weight needs two dims, but it is {}",
                 entry.parameter.value().spec().shape);
  }
  Ints axes;
  for (int axis = 0; axis < rank; ++axis) {
    axes.push_back(axis < moved ? rank - 1 - axis : axis - moved);
  }
  return axes;
}

TensorSpec spec_in(WeightLayout layout, const ParameterStore::Entry& entry) {
  const TensorSpec spec = entry.parameter.value().spec();
  Ints dims;
  for (const int64_t axis : axes_in(layout, entry)) dims.push_back(spec.shape[axis]);
  return {dims, spec.dtype, spec.device};
}

// Undefined if `reader` has no such tensor.
Tensor take_in(WeightLayout layout, detail::StrictReader& reader,
               const ParameterStore::Entry& entry) {
  const Ints axes = axes_in(layout, entry);
  Ints inverse_axes = axes;
  for (int axis = 0; axis < axes.size(); ++axis) inverse_axes[axes[axis]] = axis;
  const Tensor stored = reader.take(entry.parameter.name(), spec_in(layout, entry));
  return stored.defined() ? transpose(stored, inverse_axes) : stored;
}

// Whoever edited weights and gives them to the other layout's loader may have converted them too.
WeightLayout layout_to_read(std::string_view subject, const detail::LayoutRecord& record,
                            WeightLayout usual, const TensorMap& tensors,
                            const EntriesByName& entries) {
  if (record.layout == WeightLayout::unknown || record.layout == usual) return usual;
  if (!record.edited) return record.layout;
  const std::string* in_doubt = nullptr;
  bool fits_record = true;
  bool fits_usual = true;
  for (const auto& [name, entry] : entries) {
    if (!has_layout(entry) || !tensors.contains(name)) continue;
    if (detail::layout_of(tensors.at(name)) != WeightLayout::unknown) continue;
    fits_record = fits_record && tensors.at(name).shape() == spec_in(record.layout, entry).shape;
    fits_usual = fits_usual && tensors.at(name).shape() == spec_in(usual, entry).shape;
    if (tensors.at(name).numel() > 1) in_doubt = &name;
  }
  if (fits_record && fits_usual && in_doubt) {
    detail::fail(subject,
                 "the weights were edited, and no shape shows whether '{}' is in Spool's layout or "
                 "PyTorch's; save them with the metadata 'spool_layout' as 'spool' or 'pytorch'",
                 *in_doubt);
  }
  return fits_record ? record.layout : usual;
}

// The name of the counter that PyTorch keeps beside this entry, if it is a batch norm's mean.
std::optional<std::string> batch_counter_beside(const ParameterStore::Entry& entry) {
  const std::string& name = entry.parameter.name();
  const std::size_t leaf = name.rfind('.') + 1;
  if (entry.trainable || name.substr(leaf) != "running_mean") return {};
  return name.substr(0, leaf) + "num_batches_tracked";
}

// Reads the layout that `given` records, or else `usual`. A state dict may lack random states, and
// have counters and wrappers' names.
void load_weights(std::string_view subject, const TensorMap& given, const ParameterStore& store,
                  WeightLayout usual, bool is_state_dict, const LoadOptions& options) {
  auto [entries, tensors] = detail::match_names(subject, given, store, options, is_state_dict);
  for (auto& [name, x] : tensors) {
    if (!(is_state_dict || options.cast) || !x.defined() || !is_floating(x.dtype())) continue;
    const uint64_t stamp = detail::TensorAccess::stamp(x);
    const Tensor wide = std::exchange(x, cast(x, store.options().dtype));
    if (size_of(wide.dtype()) > size_of(x.dtype()) &&
        any(not_equal(is_finite(wide), is_finite(x))).item<bool>()) {
      detail::fail(subject, "nothing was loaded, because '{}' has a value too large for {}", name,
                   x.dtype());
    }
    detail::TensorAccess::set_stamp(x, stamp);
  }
  const WeightLayout layout =
      layout_to_read(subject, detail::layout_of(given), usual, tensors, entries);

  detail::StrictReader reader(tensors);
  for (const auto& [name, entry] : entries) {
    if (is_state_dict) {
      if (entry.role == Role::random_state && !reader.contains(name)) continue;
      const auto counter = batch_counter_beside(entry);
      if (counter && !entries.contains(*counter)) reader.pass_over(*counter);
    }
    const WeightLayout own = tensors.contains(name) ? detail::layout_of(tensors.at(name)) : layout;
    reader.assign(entry.parameter,
                  take_in(own == WeightLayout::unknown ? layout : own, reader, entry));
  }
  reader.finish(subject);
}

}  // namespace

void ParameterStore::load(const TensorMap& values, const LoadOptions& options) {
  const auto is_pytorch = [](const auto& named) {
    return detail::layout_of(named.second) == WeightLayout::pytorch;
  };
  const bool is_state_dict = detail::layout_of(values).layout == WeightLayout::pytorch ||
                             std::ranges::any_of(values, is_pytorch);
  load_weights("ParameterStore", values, *this, WeightLayout::spool, is_state_dict, options);
}

void load_state_dict(const std::string& path, ParameterStore& store,
                     const StateDictOptions& options) {
  const SafetensorsContents file = load_safetensors_with_metadata(path);
  if (file.metadata.contains(detail::checkpoint_version_key)) {
    detail::fail(path, "it is a checkpoint; load_checkpoint(path, store) takes its weights");
  }
  load_weights(path, file.tensors, store, WeightLayout::pytorch, /*is_state_dict=*/true, options);
}

void save_state_dict(const std::string& path, const ParameterStore& store,
                     const Metadata& metadata) {
  TensorMap tensors;
  detail::Origin origin{{WeightLayout::pytorch}};
  for (const ParameterStore::Entry& entry : store.entries()) {
    if (entry.role == Role::random_state) continue;
    const Tensor value = to(detach(entry.parameter.value()), Device::cpu());
    origin.add(
        tensors[entry.parameter.name()] = transpose(value, axes_in(WeightLayout::pytorch, entry)),
        detail::savable_values(entry));
    if (const auto counter = batch_counter_beside(entry)) {
      tensors.emplace(*counter, scalar<int64_t>(0));
    }
  }
  std::move(origin).attach_to(tensors);
  save_safetensors(path, tensors, metadata);
}

}  // namespace spool
