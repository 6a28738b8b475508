#include "devices/cuda/kernels/dispatch.h"

namespace spool::cuda {
namespace {

template <class Descriptor>
kernels::Path run_best(const Executor& executor, [[maybe_unused]] Libraries& libraries,
                       const Descriptor& kernel) {
  kernels::Path path = kernels::declined;
  if constexpr (requires { run_tuned(executor, kernel); }) {
    if (kernels::settings().tuned) path = run_tuned(executor, kernel);
  }
  if constexpr (requires { run_library(executor, libraries, kernel); }) {
    if (kernels::settings().tuned && !path) path = run_library(executor, libraries, kernel);
  }
  if (path) return path;
  portable::run(executor, kernel);
  return kernels::portable_path;
}

}  // namespace

kernels::Path run_kernel(const Executor& executor, Libraries& libraries, kernels::Kernel kernel) {
  return std::visit(
      [&](const auto* descriptor) { return run_best(executor, libraries, *descriptor); }, kernel);
}

}  // namespace spool::cuda
