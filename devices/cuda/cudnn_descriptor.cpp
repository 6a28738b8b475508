#include "devices/cuda/cudnn_descriptor.h"

#include <dlfcn.h>

#include <array>
#include <filesystem>

namespace spool::cuda {
namespace {

bool is_out_of_memory(cudnnStatus_t status) {
  return status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ||
         status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
}

bool lacks_library(cudnnStatus_t status) {
  return status == CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH ||
         status == CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED ||
         status == CUDNN_STATUS_NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING ||
         status == CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE;
}

bool is_unfit_installation(cudnnStatus_t status) {
  return lacks_library(status) || status == CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER ||
         status == CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDART ||
         status == CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH;
}

void load_cudnn_part(const std::string& part) {
  const std::string file = "libcudnn_" + part + ".so." + std::to_string(CUDNN_MAJOR);
  // The one beside libcudnn has its version, and the loader's own search may not reach it.
  if (Dl_info cudnn{}; dladdr(reinterpret_cast<void*>(&cudnnGetVersion), &cudnn) != 0) {
    const auto beside = std::filesystem::path(cudnn.dli_fname).replace_filename(file);
    if (dlopen(beside.c_str(), RTLD_LAZY)) return;
  }
  if (dlopen(file.c_str(), RTLD_LAZY)) return;
  const char* const reason = dlerror();
  throw Error("cuda", "cuDNN's installation is broken: " + file + " cannot be loaded (" +
                          (reason ? reason : "no reason given") + "); install cuDNN again");
}

}  // namespace

void load_cudnn() {
  [[maybe_unused]] static const bool loaded = [] {
    for (const char* part :
         {"graph", "engines_precompiled", "engines_runtime_compiled", "heuristic"}) {
      load_cudnn_part(part);
    }
    return true;
  }();
}

bool lacks_resources(cudnnStatus_t status) {
  return is_out_of_memory(status) || lacks_library(status);
}

void check(cudnnStatus_t status, const char* call) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> detail{};
  cudnnGetLastErrorString(detail.data(), detail.size() - 1);
  std::string reason = cudnnGetErrorString(status);
  if (detail.front() != '\0') reason += std::string(" (") + detail.data() + ')';
  if (is_unfit_installation(status)) {
    reason += "; cuDNN's installation is broken, or does not suit this GPU and its driver";
  }
  throw_failure(call, reason, is_out_of_memory(status));
}

bool is_supported(cudnnStatus_t status, const char* call) {
  const bool refused = CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED;
  if (refused && !is_unfit_installation(status)) return false;
  check(status, call);
  return true;
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) {
  load_cudnn();
  cudnnBackendDescriptor_t created = nullptr;
  check(cudnnBackendCreateDescriptor(type, &created), "cudnnBackendCreateDescriptor");
  descriptor_.reset(created, cudnnBackendDestroyDescriptor);
}

void Descriptor::set(Name name, Type type, int64_t count, const void* values) {
  check(cudnnBackendSetAttribute(get(), name, type, count, values), "cudnnBackendSetAttribute");
}

void Descriptor::set(Name name, const Descriptor& part) {
  const cudnnBackendDescriptor_t handle = part.get();
  set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, static_cast<const void*>(&handle));
  needed_.push_back(part);
}

int64_t Descriptor::read(Name name, Type type, int64_t capacity, void* values) const {
  int64_t count = 0;
  check(cudnnBackendGetAttribute(get(), name, type, capacity, &count, values),
        "cudnnBackendGetAttribute");
  return count;
}

std::vector<Descriptor> Descriptor::read_parts(Name name, cudnnBackendDescriptorType_t type,
                                               int64_t capacity) const {
  if (capacity == 0) return {};
  // cuDNN fills descriptors that the caller has made.
  std::vector<Descriptor> parts;
  std::vector<cudnnBackendDescriptor_t> handles;
  for (int64_t i = 0; i < capacity; ++i) {
    parts.emplace_back(type).needed_.push_back(*this);
    handles.push_back(parts.back().get());
  }
  const int64_t count =
      read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, capacity, static_cast<void*>(handles.data()));
  if (count < capacity) parts.erase(parts.begin() + count, parts.end());
  return parts;
}

}  // namespace spool::cuda
