#include <algorithm>

#include "devices/cpu/reduce/reduction_routines.h"
#include "devices/cpu/simd/traffic.h"
#include "devices/cpu/tuned.h"

namespace spool::cpu {
namespace {

constexpr int64_t cost_of_line(int64_t length) { return 4 * length + 128; }

template <class Kernel, class Routine>
kernels::Path run_on_lines(const Kernel& kernel, Routine ReductionRoutines::* routine) {
  const kernels::AxisExtents& extents = kernel.extents;
  const ReductionRoutines* routines = reduction_routines(kernel.dtype);
  if (!routines || !(routines->*routine)) return kernels::declined;
  const int64_t lines = extents.outer * extents.inner;
  const int64_t together = extents.inner == 1 ? 1 : softmax_columns_together;
  parallel_for(kernels::divide_up(lines, together),
               grain_for(cost_of_line(together * extents.length)), [&](int64_t begin, int64_t end) {
                 (routines->*routine)(kernel, begin * together, std::min(end * together, lines));
               });
  return "simd";
}

}  // namespace

kernels::Path run_tuned(const kernels::Softmax& softmax) {
  return run_on_lines(softmax, &ReductionRoutines::softmax);
}

kernels::Path run_tuned(const kernels::SoftmaxGrad& grad) {
  return run_on_lines(grad, &ReductionRoutines::softmax_grad);
}

kernels::Path run_tuned(const kernels::CrossEntropy& loss) {
  const ReductionRoutines* routines = reduction_routines(loss.dtype);
  if (!routines || !routines->cross_entropy) return kernels::declined;
  parallel_for(loss.rows, grain_for(cost_of_line(loss.classes)),
               [&](int64_t begin, int64_t end) { routines->cross_entropy(loss, begin, end); });
  return "simd";
}

}  // namespace spool::cpu
