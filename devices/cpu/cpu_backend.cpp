
#include <hwy/targets.h>
#include <spool/runtime.h>

#include "core/fail.h"
#include "devices/cpu/tuned.h"
#include "devices/kernels/conv.h"
#include "devices/kernels/matmul.h"
#include "devices/portable/portable.h"

namespace spool::cpu {
namespace {

class CpuBackend final : public kernels::Backend {
 public:
  std::string description() const override {
    return fmt::format("CPU, {} threads, {}", num_threads(),
                       hwy::TargetName(hwy::SupportedAndGeneratedTargets().front()));
  }

  detail::Memory& memory() override { return detail::host_memory(); }

  kernels::Path run(kernels::Kernel kernel) override {
    return std::visit([](const auto* descriptor) { return run_best(*descriptor); }, kernel);
  }

  kernels::Path run_together(const std::vector<kernels::Copy>& copies) override {
    return kernels::settings().tuned ? copy_bands(copies) : kernels::declined;
  }

  kernels::Path run_shortcut(kernels::Shortcut shortcut) override {
    if (!kernels::settings().tuned) return kernels::declined;
    return std::visit([](const auto* descriptor) { return run_tuned(*descriptor); }, shortcut);
  }

  void synchronize() override {}

 private:
  template <class Descriptor>
  static kernels::Path try_tuned(const Descriptor& descriptor) {
    if constexpr (requires { descriptor.masked; }) {
      if (descriptor.masked) return run_masked(descriptor);
    }
    return run_tuned(descriptor);
  }

  template <class Descriptor>
  static kernels::Path run_best(const Descriptor& descriptor) {
    if (kernels::settings().tuned) {
      if (const kernels::Path path = try_tuned(descriptor)) return path;
    }
    kernels::IndexFault fault;
    portable::run(portable::HostExecutor(detail::host_memory(), &fault), descriptor);
    if (fault.op) kernels::throw_index_fault(fault);
    return kernels::portable_path;
  }
};

}  // namespace
}  // namespace spool::cpu

spool::kernels::Backend& spool::kernels::cpu_backend() {
  static Backend& backend = *new cpu::CpuBackend;
  return backend;
}
