#include "devices/cuda/kernels/dispatch.h"

#include <optional>

#include "devices/kernels/copy.h"
#include "devices/kernels/matmul.h"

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

// The libraries know only plain products. The host cannot see whether a masked one needs repair
// without a wait, so one more launch looks at each result.

kernels::Path run_best(const Executor& executor, Libraries& libraries,
                       const kernels::Matmul& kernel) {
  const kernels::Path path = run_best<kernels::Matmul>(executor, libraries, kernel);
  if (kernel.masked && kernels::settings().tuned) portable::repair(executor, kernel);
  return path;
}

kernels::Path run_best(const Executor& executor, Libraries& libraries,
                       const kernels::Conv& kernel) {
  const bool repairs = kernel.masked && kernels::settings().tuned;
  std::optional<detail::Scratch<std::byte>> addend;
  if (repairs && kernel.accumulate) {
    const int64_t count = kernels::ConvCounts(kernel).result;
    addend.emplace(count * size_of(kernel.dtype), executor.memory());
    kernels::Copy copy{kernel.dtype, {}, kernel.result, addend->data()};
    copy.walk.append(count, {1, 1});
    run_best(executor, libraries, copy);
  }
  const kernels::Path path = run_best<kernels::Conv>(executor, libraries, kernel);
  if (repairs) portable::repair(executor, kernel, addend ? addend->data() : nullptr);
  return path;
}

}  // namespace

kernels::Path run_kernel(const Executor& executor, Libraries& libraries, kernels::Kernel kernel) {
  return std::visit(
      [&](const auto* descriptor) { return run_best(executor, libraries, *descriptor); }, kernel);
}

}  // namespace spool::cuda
