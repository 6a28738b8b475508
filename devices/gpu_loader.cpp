#include "devices/gpu_loader.h"

#include <dlfcn.h>
#include <link.h>
#include <spool/runtime.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <map>

#include "core/fail.h"
#include "core/fork_safe_mutex.h"

namespace spool {
namespace kernels {
namespace {

/// Kept even if it is refused, since a GPU cannot be stopped.
struct StartedGpu {
  Gpu* gpu = nullptr;
  bool is_checked = false;
  std::string wrong_result{};
};

struct StartedGpus {
  detail::ForkSafeMutex mutex;
  const GpuModule* module = nullptr;
  std::map<int, StartedGpu> by_index;
};

StartedGpus& started_gpus() {
  static StartedGpus& gpus = *new StartedGpus;
  return gpus;
}

/// The folder of libspool, or of the program if Spool is linked into it.
std::string own_folder() {
  Dl_info info{};
  void* object = nullptr;
  std::array<char, PATH_MAX + 1> path{};
  if (dladdr1(reinterpret_cast<void*>(&own_folder), &info, &object, RTLD_DL_LINKMAP) != 0 &&
      static_cast<link_map*>(object)->l_name[0] != '\0' &&
      dlinfo(object, RTLD_DI_ORIGIN, path.data()) == 0) {
    return path.data();
  }
  if (readlink("/proc/self/exe", path.data(), PATH_MAX) < 0) {
    detail::fail("cuda", "the CUDA module cannot be found without /proc/self/exe");
  }
  const std::string program = path.data();
  return program.substr(0, program.rfind('/'));
}

std::string find_gpu_module() {
  const std::string folder = own_folder();
  for (const char* relative : {"/libspool_cuda.so", "/../lib/libspool_cuda.so"}) {
    if (access((folder + relative).c_str(), F_OK) == 0) return folder + relative;
  }
  detail::fail("cuda",
               "the CUDA module is missing: libspool_cuda.so is in neither {0} nor {0}/../lib; "
               "build Spool where the CUDA toolkit and cuDNN are installed",
               folder);
}

const GpuModule& loaded_module(StartedGpus& gpus) {
  if (!gpus.module) gpus.module = &load_gpu_module(find_gpu_module());
  return *gpus.module;
}

}  // namespace

const GpuModule& load_gpu_module(const std::string& path) {
  if (void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    if (const void* const module = dlsym(library, "spool_cuda_module")) {
      return *static_cast<const GpuModule*>(module);
    }
  }
  const char* const reported = dlerror();
  const std::string_view reason = reported ? reported : "no reason given";
  for (const auto& [file, name] : {std::pair{"libcudnn", "cuDNN"}, {"libcublas", "cuBLAS"}}) {
    if (reason.starts_with(file)) {
      detail::fail("cuda", "{} is missing ({}); install it, or add its folder to LD_LIBRARY_PATH",
                   name, reason);
    }
  }
  detail::fail("cuda", "the CUDA module cannot be loaded ({}); build it together with libspool",
               reason);
}

Gpu& gpu_backend(int index) {
  StartedGpus& gpus = started_gpus();
  const std::scoped_lock lock(gpus.mutex);
  try {
    StartedGpu& started = gpus.by_index[index];
    if (!started.gpu) started.gpu = loaded_module(gpus).start(index);
    // A check that throws, as for want of memory, is tried again at the next use.
    if (!started.is_checked) started.wrong_result = first_wrong_result(*started.gpu);
    started.is_checked = true;
    if (started.wrong_result.empty()) return *started.gpu;
    detail::fail("cuda",
                 "this GPU is refused, because in its start-up check {}; try another driver or "
                 "cuDNN, and report it with this: {}",
                 started.wrong_result, started.gpu->description());
  } catch (Error& error) {
    error.set_subject(to_string(Device::cuda(index)));
    throw;
  }
}

void attach_gpu(Gpu& gpu, bool trusted) {
  StartedGpus& gpus = started_gpus();
  const std::scoped_lock lock(gpus.mutex);
  gpus.by_index[gpu.device().index()] = {.gpu = &gpu, .is_checked = trusted};
}

}  // namespace kernels

int gpu_count() {
  kernels::StartedGpus& gpus = kernels::started_gpus();
  const std::scoped_lock lock(gpus.mutex);
  try {
    return kernels::loaded_module(gpus).count();
  } catch (const Error&) {
    return 0;
  }
}

}  // namespace spool
