#include "devices/cpu/tuned.h"
#include "devices/cpu/window/window_pass.h"
#include "devices/kernels/elementwise.h"
#include "devices/kernels/pool.h"
#include "devices/kernels/reduce.h"

namespace spool::cpu {
namespace {

/// How many taps each output counts along one axis.
std::vector<int64_t> counted_taps(const kernels::WindowAxis& axis, bool count_padding) {
  const int64_t low = count_padding ? -axis.pad_before : 0;
  const int64_t high = axis.input + (count_padding ? axis.pad_after : 0);
  std::vector<int64_t> counts(axis.output);
  for (int64_t output = 0; output < axis.output; ++output) {
    for (int64_t tap = 0; tap < axis.size; ++tap) {
      const int64_t input = axis.source(output, tap);
      counts[output] += input >= low && input < high;
    }
  }
  return counts;
}

template <class T>
std::vector<T> average_factors(const kernels::AvgPool& pool, double scale) {
  std::vector<T> factors;
  factors.reserve(pool.window.output_pixels());
  const auto counts = [&](int axis) {
    return counted_taps(pool.window.axes[axis], pool.count_padding);
  };
  const std::vector<int64_t> rows = counts(1);
  const std::vector<int64_t> columns = counts(2);
  for (const int64_t plane : counts(0)) {
    for (const int64_t row : rows) {
      for (const int64_t column : columns) {
        const auto divisor = static_cast<T>(plane * row * column);
        factors.push_back(pool.adjoint ? 1 / divisor : divisor * static_cast<T>(scale));
      }
    }
  }
  return factors;
}

/// Whether one window covers each whole image, and is large enough to be worth a reduction.
bool is_global(const kernels::Window& window) {
  const auto covers = [](const kernels::WindowAxis& axis) {
    return axis.size == axis.input && axis.output == 1 && axis.dilation == 1 &&
           axis.pad_before == 0;
  };
  return window.taps() >= fewest_tuned_elements && std::ranges::all_of(window.axes, covers);
}

kernels::Path run_global_average(const kernels::AvgPool& pool) {
  const kernels::AxisExtents extents{pool.window.batch, pool.window.taps(), pool.channels};
  if (!pool.adjoint) {
    return run_tuned(kernels::Reduce{kernels::ReduceFn::sum, pool.dtype, extents, pool.from,
                                     pool.to, static_cast<double>(extents.length)});
  }
  kernels::Walk<2> walk;
  walk.append(extents.outer, {extents.inner, 0});
  walk.append(extents.length, {0, 0});
  walk.append(extents.inner, {1, 0});
  return detail::visit_float(pool.dtype, [&]<class T>(T) {
    const auto divisor = static_cast<T>(extents.length);
    return run_tuned(
        kernels::Binary{kernels::BinaryFn::div, pool.dtype, walk, pool.from, &divisor, pool.to});
  });
}

}  // namespace

kernels::Path run_tuned(const kernels::AvgPool& pool) {
  const WindowRoutines* routines = window_routines(pool.dtype);
  if (!routines) return kernels::declined;
  if (is_global(pool.window)) return run_global_average(pool);
  if (!Stencil::suits_sums(pool.window)) return kernels::declined;
  const auto target = pool.adjoint ? Stencil::Target::input : Stencil::Target::output;
  // The adjoint loads a factor for each tap, which blocks of four vectors share.
  const WindowPass pass = pool.adjoint && pool.channels >= 4 * routines->lanes
                              ? WindowPass(pool.window, target, pool.dtype, pool.channels)
                              : WindowPass::of_pool(pool.window, target, pool.dtype, pool.channels);
  detail::visit_float(pool.dtype, [&]<class T>(T) {
    const double scale = kernels::overflow_guard(pool.window.taps());
    const auto factors = remembered(pool.window, {pool.adjoint, pool.count_padding},
                                    [&] { return average_factors<T>(pool, scale); });
    pass.run(pool.adjoint ? routines->average_adjoint : routines->average,
             AverageJob{pass.job(pool.from, pool.to), factors->data(), scale});
  });
  return "stencil";
}

}  // namespace spool::cpu
