#include "devices/kernels/resample.h"

#include "devices/portable/portable.h"

namespace spool::portable {
namespace {

/// What makes each output's weights add up to 1.
struct ResampleScaleBody {
  kernels::Resample kernel;
  double* scales;

  SPOOL_HD void operator()(int64_t output) const {
    scales[output] = 1 / kernels::ResampleMix(kernel, output).total_weight();
  }
};

template <class T>
struct ResampleBody {
  kernels::Resample kernel;
  const double* scales;

  SPOOL_HD void operator()(int64_t i) const {
    const int64_t inner = kernel.extents.inner;
    const int64_t row = i / inner;
    const T* const x = static_cast<const T*>(kernel.from) +
                       row / kernel.output_length * kernel.extents.length * inner + i % inner;
    const kernels::ResampleMix mix(kernel, row % kernel.output_length);
    const double scale = scales[row % kernel.output_length];
    double total = 0;
    for (int64_t input = mix.inputs.first; input <= mix.inputs.last; ++input) {
      total += mix.weight(input) * scale * x[input * inner];
    }
    static_cast<T*>(kernel.to)[i] = static_cast<T>(total);
  }
};

template <class T>
struct ResampleAdjointBody {
  kernels::Resample kernel;
  const double* scales;

  SPOOL_HD int64_t first_output_reaching(int64_t input) const {
    int64_t low = 0;
    for (int64_t high = kernel.output_length; low < high;) {
      const int64_t middle = low + (high - low) / 2;
      if (kernels::ResampleMix(kernel, middle).inputs.last < input) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }

  SPOOL_HD void operator()(int64_t i) const {
    const int64_t inner = kernel.extents.inner;
    const int64_t row = i / inner;
    const int64_t input = row % kernel.extents.length;
    const T* const dy = static_cast<const T*>(kernel.from) +
                        row / kernel.extents.length * kernel.output_length * inner + i % inner;
    double total = 0;
    for (int64_t output = first_output_reaching(input); output < kernel.output_length; ++output) {
      const kernels::ResampleMix mix(kernel, output);
      if (mix.inputs.first > input) break;
      total += mix.weight(input) * scales[output] * dy[output * inner];
    }
    static_cast<T*>(kernel.to)[i] = static_cast<T>(total);
  }
};

}  // namespace

void run(const Executor& executor, const kernels::Resample& kernel) {
  const int64_t lines = kernel.extents.outer * kernel.extents.inner;
  const int64_t inputs = kernel.extents.length;
  const int64_t outputs = kernel.output_length;
  const detail::Scratch<double> scales(outputs, executor.memory());
  executor.map(outputs, ResampleScaleBody{kernel, scales.data()}, 8 + inputs / outputs);
  detail::visit_float(kernel.dtype, [&]<class T>(T) {
    if (kernel.adjoint) {
      executor.map(lines * inputs, ResampleAdjointBody<T>{kernel, scales.data()},
                   16 + outputs / inputs);
    } else {
      executor.map(lines * outputs, ResampleBody<T>{kernel, scales.data()}, 8 + inputs / outputs);
    }
  });
}

}  // namespace spool::portable
