// Process-wide settings, and questions about devices. Change a setting while no op is running.
#pragma once

#include <spool/device.h>

#include <string>

namespace SPOOL_API spool {

/// How many threads CPU kernels may use; 0 restores the default, which is every core that the
/// process may run on. Results do not depend on it.
void set_num_threads(int count);
int num_threads();

/// On by default. When off, every op runs its portable kernel: the slow, plain reference.
void enable_tuned_kernels(bool enabled);

/// On by default. Lets large CPU convolutions use Winograd's algorithm, which is faster, but rounds
/// more: by about 1e-5 of the largest result.
void enable_winograd(bool enabled);

/// Off by default. Lets f32 convolutions and matrix products on a GPU round their inputs to TF32.
void enable_tf32(bool enabled);

struct DeviceStatus {
  bool available = false;
  /// What the device is, or what is missing for it to work.
  std::string description;
};

/// Whether `device` can be used. Never throws for a missing one.
DeviceStatus device_status(Device device);

/// How many GPUs can be used; 0 if the driver, cuDNN or the CUDA module is missing.
int gpu_count();

/// Waits until the device has finished its work, and throws any fault that a kernel found.
void synchronize(Device device);

/// What the device's allocator holds now.
MemoryStats memory_stats(Device device = {});

/// Gives idle memory back to the system.
void empty_cache(Device device = {});

/// Bounds idle memory. A negative value restores the default: on the CPU twice the peak of live
/// bytes and at least 64 MiB, and on a GPU no bound.
void set_cache_limit(int64_t bytes, Device device = {});

}  // namespace spool
