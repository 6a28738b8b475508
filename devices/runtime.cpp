#include <spool/runtime.h>

#include "core/memory/pending.h"
#include "devices/backend.h"

namespace spool {

void enable_tuned_kernels(bool enabled) {
  detail::finish_pending_work("enable_tuned_kernels");
  kernels::settings().tuned = enabled;
}

void enable_winograd(bool enabled) {
  detail::finish_pending_work("enable_winograd");
  kernels::settings().winograd = enabled;
}

void enable_tf32(bool enabled) { kernels::settings().tf32 = enabled; }

DeviceStatus device_status(Device device) {
  try {
    return {true, kernels::backend(device).description()};
  } catch (const Error& error) {
    return {false, error.what()};
  }
}

void synchronize(Device device) {
  detail::finish_pending_work("synchronize");
  kernels::backend(device).synchronize();
}

MemoryStats memory_stats(Device device) {
  detail::finish_pending_work("memory_stats");
  return kernels::backend(device).memory().stats();
}

void empty_cache(Device device) { kernels::backend(device).memory().empty_cache(); }

void set_cache_limit(int64_t bytes, Device device) {
  kernels::backend(device).memory().set_cache_limit(bytes);
}

}  // namespace spool
