#include "devices/kernels/pool.h"

#include "devices/cpu/tuned.h"
#include "devices/cpu/window/window_pass.h"
#include "devices/cpu/window/winner_scatter.h"
#include "devices/kernels/elementwise.h"
#include "devices/kernels/reduce.h"

namespace spool::cpu {
namespace {

bool has_wide_winners(const kernels::Window& window) {
  return kernels::winner_dtype(window) != DType::u8;
}

bool overlaps_much(const kernels::Window& window) {
  constexpr int64_t most_taps_to_gather = 20;
  return window.output_pixels() * window.taps() > most_taps_to_gather * window.input_pixels();
}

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
void write_average_factors(const kernels::AvgPool& pool, double scale, T* factors) {
  const auto counts = [&](int axis) {
    return counted_taps(pool.window.axes[axis], pool.count_padding);
  };
  const std::vector<int64_t> rows = counts(1);
  const std::vector<int64_t> columns = counts(2);
  for (const int64_t plane : counts(0)) {
    for (const int64_t row : rows) {
      for (const int64_t column : columns) {
        const auto divisor = static_cast<T>(plane * row * column);
        *factors++ = pool.adjoint ? 1 / divisor : divisor * static_cast<T>(scale);
      }
    }
  }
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

kernels::Path run_tuned(const kernels::MaxPool& pool) {
  const WindowRoutines* routines = window_routines(pool.dtype);
  if (!routines || !Stencil::suits(pool.window)) return kernels::declined;
  const WindowPass pass(pool.window, Stencil::Target::output, pool.dtype, pool.channels);
  pass.run(routines->max, MaxJob{pass.job(pool.x, pool.y), pool.propagate_nans, pool.winners,
                                 has_wide_winners(pool.window)});
  return "stencil";
}

kernels::Path run_tuned(const kernels::WinnerRoute& route) {
  const WindowRoutines* routines = window_routines(route.dtype);
  if (!routines || route.direction != kernels::WinnerRoute::Direction::to_input ||
      !Stencil::suits(route.window)) {
    return kernels::declined;
  }
  if (overlaps_much(route.window) || has_wide_winners(route.window)) {
    scatter_to_winners(route);
    return "scatter";
  }
  const WindowPass pass(route.window, Stencil::Target::input, route.dtype, route.channels);
  const auto* winners = static_cast<const uint8_t*>(route.winners);
  const int64_t outputs = route.window.batch * route.window.output_pixels() * route.channels;
  pass.run(routines->route, RouteJob{pass.job(route.from, route.to), winners, winners + outputs});
  return "stencil";
}

kernels::Path run_tuned(const kernels::AvgPool& pool) {
  const WindowRoutines* routines = window_routines(pool.dtype);
  if (!routines) return kernels::declined;
  if (is_global(pool.window)) return run_global_average(pool);
  if (!Stencil::suits_sums(pool.window)) return kernels::declined;
  const WindowPass pass(pool.window,
                        pool.adjoint ? Stencil::Target::input : Stencil::Target::output, pool.dtype,
                        pool.channels);
  detail::visit_float(pool.dtype, [&]<class T>(T) {
    const detail::Scratch<T> factors(pool.window.output_pixels());
    const double scale = kernels::overflow_guard(pool.window.taps());
    write_average_factors(pool, scale, factors.data());
    pass.run(pool.adjoint ? routines->average_adjoint : routines->average,
             AverageJob{pass.job(pool.from, pool.to), factors.data(), scale});
  });
  return "stencil";
}

}  // namespace spool::cpu
