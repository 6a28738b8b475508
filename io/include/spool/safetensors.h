// safetensors files. Saving is atomic and takes tensors from any device. Loading gives CPU tensors,
// widens integer types that Spool lacks, and throws with the path and the cause on a bad file.
#pragma once

#include <spool/tensor_map.h>

namespace SPOOL_API spool {

/// The text that a safetensors file holds beside its tensors.
using Metadata = std::map<std::string, std::string>;

/// Equal arguments give equal bytes. Names and metadata must be UTF-8. A store's values are saved
/// with their layout and a checksum, and are refused if training has made one NaN or infinite.
void save_safetensors(const std::string& path, const TensorMap& tensors,
                      const Metadata& metadata = {});

/// Every tensor of the file.
TensorMap load_safetensors(const std::string& path);

struct SafetensorsContents {
  TensorMap tensors;
  Metadata metadata;
};
/// The same with the metadata: `auto [tensors, metadata] = load_safetensors_with_metadata(path)`.
SafetensorsContents load_safetensors_with_metadata(const std::string& path);

}  // namespace spool
