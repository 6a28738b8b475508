// cuDNN's graph API has one untyped object. This owns one, and checks each call on it.
#pragma once

#include <cudnn.h>

#include <cstdint>
#include <vector>

#include "devices/cuda/status.h"

namespace spool::cuda {

/// Loads the parts of cuDNN that plan and run convolutions, or throws to name one that is missing.
/// Call it before cuDNN, which would abort the process or quietly find no engines.
void load_cudnn();

/// Whether a call failed for want of memory or of a library, and not because of what it asked.
bool lacks_resources(cudnnStatus_t status);

void check(cudnnStatus_t status, const char* call);

/// Whether a call worked. False if cuDNN does not support what was asked. Other failures throw,
/// even those of an unfit installation, which cuDNN also calls "not supported".
bool is_supported(cudnnStatus_t status, const char* call);

class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;

  explicit Descriptor(cudnnBackendDescriptorType_t type);

  cudnnBackendDescriptor_t get() const { return descriptor_.get(); }

  void set(Name name, Type type, int64_t count, const void* values);
  void set(Name name, int64_t value) { set(name, CUDNN_TYPE_INT64, 1, &value); }
  /// Keeps `part` alive, since cuDNN does not promise to copy it.
  void set(Name name, const Descriptor& part);

  void finalize() { check(cudnnBackendFinalize(get()), "cudnnBackendFinalize"); }

  /// Returns how many values there are, of which up to `capacity` are written.
  int64_t read(Name name, Type type, int64_t capacity, void* values) const;
  /// Each result keeps this descriptor alive.
  std::vector<Descriptor> read_parts(Name name, cudnnBackendDescriptorType_t type,
                                     int64_t capacity) const;

 private:
  std::vector<Descriptor> needed_;
  std::shared_ptr<void> descriptor_;
};

}  // namespace spool::cuda
