// A CPU device that has the portable kernels only.
#include "devices/portable/portable.h"

namespace spool::cpu {
namespace {

class PortableBackend final : public kernels::Backend {
 public:
  std::string description() const override { return "CPU, portable kernels"; }
  detail::Memory& memory() override { return detail::host_memory(); }
  void synchronize() override {}

  kernels::Path run(kernels::Kernel kernel) override {
    kernels::IndexFault fault;
    const portable::HostExecutor executor(memory(), &fault);
    std::visit([&](const auto* descriptor) { portable::run(executor, *descriptor); }, kernel);
    if (fault.op) kernels::throw_index_fault(fault);
    return kernels::portable_path;
  }
};

}  // namespace
}  // namespace spool::cpu

spool::kernels::Backend& spool::kernels::cpu_backend() {
  static cpu::PortableBackend backend;
  return backend;
}
