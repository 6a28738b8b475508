// The gradient of a small filter. cuDNN's deterministic engines for true f32 share out the filter
// but not the sum over pixels, which leaves most of a GPU idle. This sums runs of rows side by
// side.
#include <algorithm>
#include <cmath>

#include "devices/cuda/kernels/dispatch.h"
#include "devices/cuda/kernels/pack.h"
#include "devices/kernels/reduce.h"
#include "devices/portable/taps.h"
#include "devices/portable/unroll.h"

namespace spool::cuda {
namespace {

/// A thread sums `width` input channels times four output channels of one tap, over one run.
template <int width>
struct FilterPartBody {
  struct alignas(width * sizeof(float)) Inputs {
    float lane[width];
  };

  kernels::WindowAxis down;
  kernels::WindowAxis across;
  Divisor output_packs;
  Divisor input_packs;
  Divisor taps_across;
  Divisor taps_down;
  Divisor rows_per_image;
  int32_t rows_per_run;
  int32_t rows;  ///< Of dy, over the whole batch.
  const Inputs* x;
  const Floats* dy;
  Floats* parts;  ///< A filter for each run.

  SPOOL_HD void operator()(int64_t thread) const {
    auto run = static_cast<int32_t>(thread);
    const int32_t output = output_packs.peel(run);
    const int32_t first_filter_row = run * width;
    const int32_t input = input_packs.peel(run);
    const int64_t first_column = across.source(0, taps_across.peel(run));
    const int32_t tap_down = taps_down.peel(run);

    // The columns of dy at which this tap is inside the input.
    const int64_t begin = portable::steps_below(-first_column, across.stride);
    const int64_t in_reach = portable::steps_below(across.input - first_column, across.stride);
    const int64_t end = std::min(in_reach, across.output);
    const auto columns = static_cast<int32_t>(end > begin ? end - begin : 0);

    Floats sums[width]{};
    const int32_t end_row = std::min(rows, (run + 1) * rows_per_run);
    for (int32_t row = run * rows_per_run; row < end_row && columns > 0; ++row) {
      int32_t image = row;
      const int64_t x_row = down.source(rows_per_image.peel(image), tap_down);
      if (x_row < 0 || x_row >= down.input) continue;
      const int64_t x_pixel =
          (image * down.input + x_row) * across.input + first_column + begin * across.stride;
      add_row(x + x_pixel * input_packs.value() + input,
              dy + (row * across.output + begin) * output_packs.value() + output, columns, sums);
    }
    for (int c = 0; c < width; ++c) {
      parts[(first_filter_row + c) * output_packs.value() + output] = sums[c];
    }
  }

  SPOOL_HD void add_row(const Inputs* x_row, const Floats* dy_row, int32_t columns,
                        Floats* sums) const {
    const int64_t x_step = across.stride * input_packs.value();
    const int64_t dy_step = output_packs.value();
    SPOOL_UNROLL(4)
    for (int32_t column = 0; column < columns; ++column) {
      const Inputs inputs = x_row[column * x_step];
      const Floats slopes = dy_row[column * dy_step];
      for (int c = 0; c < width; ++c) {
        for (int k = 0; k < lanes; ++k) {
          sums[c].lane[k] = std::fma(inputs.lane[c], slopes.lane[k], sums[c].lane[k]);
        }
      }
    }
  }
};

int64_t filter_size(const kernels::Conv& kernel) {
  return kernel.window.taps() * kernel.in_channels * kernel.out_channels;
}

template <int width>
void sum_in_runs(const Executor& executor, const kernels::Conv& kernel, int64_t rows) {
  using Body = FilterPartBody<width>;
  constexpr int64_t enough_threads = 1 << 16;
  const int64_t elements = filter_size(kernel);
  const int64_t threads_per_run = elements / (width * lanes);
  const int64_t rows_per_run = std::max<int64_t>(1, rows * threads_per_run / enough_threads);
  const int64_t runs = (rows - 1) / rows_per_run + 1;
  const detail::Scratch<Floats> parts(runs * elements / lanes, executor.memory());

  const kernels::WindowAxis& down = kernel.window.axes[1];
  const kernels::WindowAxis& across = kernel.window.axes[2];
  executor.map(runs * threads_per_run,
               Body{down, across, Divisor(kernel.out_channels / lanes),
                    Divisor(kernel.in_channels / width), Divisor(across.size), Divisor(down.size),
                    Divisor(down.output), static_cast<int32_t>(rows_per_run),
                    static_cast<int32_t>(rows), static_cast<const typename Body::Inputs*>(kernel.a),
                    static_cast<const Floats*>(kernel.b), parts.data()});
  portable::run(
      executor,
      kernels::Reduce{
          kernels::ReduceFn::sum, DType::f32, {1, runs, elements}, parts.data(), kernel.result});
}

}  // namespace

kernels::Path run_tuned(const Executor& executor, const kernels::Conv& kernel) {
  // With TF32, cuDNN has engines that do split the sum.
  if (kernel.pass != kernels::ConvPass::filter_grad || kernel.dtype != DType::f32 ||
      allows_tf32(kernel)) {
    return kernels::declined;
  }
  constexpr int64_t largest_filter = 1 << 15;
  constexpr int64_t fewest_rows = 256;
  const kernels::Window& window = kernel.window;
  const int64_t rows = window.batch * window.axes[1].output;
  if (kernel.groups != 1 || window.axes[0] != kernels::WindowAxis{} ||
      filter_size(kernel) > largest_filter || rows < fewest_rows ||
      !fits_32_bits(2 * rows * window.axes[2].output) || kernel.out_channels % lanes != 0 ||
      !are_aligned(kernel.b)) {
    return kernels::declined;
  }
  const bool packs_inputs = kernel.in_channels % lanes == 0 && are_aligned(kernel.a);
  (packs_inputs ? sum_in_runs<lanes> : sum_in_runs<1>)(executor, kernel, rows);
  return "split";
}

}  // namespace spool::cuda
