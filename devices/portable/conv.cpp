#include "devices/portable/portable.h"
#include "devices/portable/rules/conv_body.h"

namespace spool::portable {
namespace {

void map_conv(const Executor& executor, const kernels::Conv& kernel, const void* addend,
              bool repairs) {
  const kernels::ConvCounts counts(kernel);
  // Each output meets each weight of its channel once.
  const int64_t terms = kernel.window.batch * kernel.window.output_pixels() * counts.filter;
  detail::visit_float(kernel.dtype, [&]<class T>(T) {
    executor.map(counts.result, ConvBody<T>{kernel, static_cast<const T*>(addend), repairs},
                 terms / counts.result);
  });
}

}  // namespace

void run(const Executor& executor, const kernels::Conv& kernel) {
  map_conv(executor, kernel, kernel.accumulate ? kernel.result : nullptr, false);
}

void repair(const Executor& executor, const kernels::Conv& kernel, const void* addend) {
  map_conv(executor, kernel, addend, true);
}

}  // namespace spool::portable
