// PyTorch's state dicts, in safetensors files. Entries go by the same dotted names on both sides;
// filters and linear weights change their layout on the way.
#pragma once

#include <spool/safetensors.h>
#include <spool/store.h>

namespace SPOOL_API spool {

using StateDictOptions = LoadOptions;

/// Assigns every entry, or else none: the error lists each name that is missing or unexpected, and
/// each shape that differs. The file is in PyTorch's layout unless it records Spool's. Floats are
/// cast to the store's dtype. Random state that the file lacks stays as it is.
/// "num_batches_tracked" is ignored, and so is what torch.compile and DistributedDataParallel add
/// to names.
void load_state_dict(const std::string& path, ParameterStore& store,
                     const StateDictOptions& options = {});

/// Writes what `model.load_state_dict(safetensors.torch.load_file(path))` accepts, atomically.
/// A NaN, or an infinite trainable weight, is refused.
void save_state_dict(const std::string& path, const ParameterStore& store,
                     const Metadata& metadata = {});

}  // namespace spool
