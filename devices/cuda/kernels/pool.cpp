// Pooling, four channels at a time.
#include "devices/cuda/kernels/dispatch.h"
#include "devices/cuda/kernels/plane.h"
#include "devices/kernels/reduce.h"

namespace spool::cuda {
namespace {

using Winners = Pack<uint8_t>;

template <bool propagate_nans>
struct PackedMaxPoolBody {
  const Floats* x;
  Floats* y;
  Winners* winners;

  SPOOL_HD void operator()(const Plane& plane, PlanePosition at, int32_t index) const {
    constexpr int32_t none = -1;
    Floats best{};
    Pack<int32_t> best_tap = splat(none);
    plane.visit_inputs_of(at, [&](int32_t input, int32_t row, int32_t column) {
      const Floats values = x[input];
      const int32_t tap =
          plane.rows.tap(at.row, row) * plane.columns.size + plane.columns.tap(at.column, column);
      const bool is_first = best_tap.lane[0] == none;
      for (int k = 0; k < lanes; ++k) {
        // When either is NaN, the newcomer wins unless this one is.
        const float decisive = propagate_nans ? best.lane[k] : values.lane[k];
        const bool wins = is_first || (!(values.lane[k] <= best.lane[k]) && decisive == decisive);
        best.lane[k] = wins ? values.lane[k] : best.lane[k];
        best_tap.lane[k] = wins ? tap : best_tap.lane[k];
      }
    });
    y[index] = best;
    if (!winners) return;
    Winners bytes;
    for (int k = 0; k < lanes; ++k) bytes.lane[k] = static_cast<uint8_t>(best_tap.lane[k]);
    winners[index] = bytes;
  }
};

struct PackedMaxPoolGradBody {
  const Winners* winners;
  const Floats* dy;
  Floats* dx;

  SPOOL_HD void operator()(const Plane& plane, PlanePosition at, int32_t index) const {
    Floats total{};
    plane.visit_outputs_of(at, [&](int32_t output, int32_t row, int32_t column) {
      const Winners won = winners[output];
      const Floats values = dy[output];
      const int32_t tap =
          plane.rows.tap(row, at.row) * plane.columns.size + plane.columns.tap(column, at.column);
      for (int k = 0; k < lanes; ++k) total.lane[k] += won.lane[k] == tap ? values.lane[k] : 0.0F;
    });
    dx[index] = total;
  }
};

template <bool adjoint>
struct PackedAvgPoolBody {
  bool count_padding;
  float scale;
  const Floats* from;
  Floats* to;

  SPOOL_HD void operator()(const Plane& plane, PlanePosition at, int32_t index) const {
    Floats total{};
    if constexpr (adjoint) {
      plane.visit_outputs_of(at, [&](int32_t output, int32_t row, int32_t column) {
        const Floats values = from[output];
        const float share = 1 / plane.averaged(row, column, count_padding);
        for (int k = 0; k < lanes; ++k) total.lane[k] += values.lane[k] * share;
      });
    } else {
      plane.visit_inputs_of(at, [&](int32_t input, int32_t /*row*/, int32_t /*column*/) {
        const Floats values = from[input];
        for (int k = 0; k < lanes; ++k) total.lane[k] += values.lane[k] * scale;
      });
      const float count = plane.averaged(at.row, at.column, count_padding) * scale;
      for (float& sum : total.lane) sum /= count;
    }
    to[index] = total;
  }
};

/// Gives each thread a few pixels, one below the other. Their windows overlap, so the thread finds
/// much of each in its cache, and it works out its column only once.
template <class Body>
struct StripBody {
  static constexpr int32_t strip_rows = 4;

  Plane plane;
  Body body;
  int32_t height;
  Divisor width;
  Divisor strips;

  SPOOL_HD void operator()(int64_t thread) const {
    auto image = static_cast<int32_t>(thread);
    const int32_t pack = plane.packs.peel(image);
    const int32_t column = width.peel(image);
    const int32_t first = strips.peel(image) * strip_rows;
    const Interval rows = Interval{first, first + strip_rows}.within(0, height);
    SPOOL_UNROLL(1)
    for (int32_t row = rows.begin; row < rows.end; ++row) {
      const int32_t pixel = (image * height + row) * width.value() + column;
      body(plane, PlanePosition{image, row, column, pack}, pixel * plane.packs.value() + pack);
    }
  }
};

/// Runs `body` on each pack of the pool's input or output, whichever is `written`.
template <class Pool, class Body>
void map_pixels(const Executor& executor, const Pool& kernel,
                int64_t kernels::WindowAxis::* written, const Body& body) {
  const int64_t height = kernel.window.axes[1].*written;
  const int64_t width = kernel.window.axes[2].*written;
  const int64_t strips = (height - 1) / StripBody<Body>::strip_rows + 1;
  executor.map(kernel.window.batch * strips * width * (kernel.channels / lanes),
               StripBody<Body>{Plane(kernel.window, kernel.channels), body,
                               static_cast<int32_t>(height), Divisor(width), Divisor(strips)});
}

template <bool propagate_nans>
void run_max_pool(const Executor& executor, const kernels::MaxPool& kernel) {
  map_pixels(executor, kernel, &kernels::WindowAxis::output,
             PackedMaxPoolBody<propagate_nans>{static_cast<const Floats*>(kernel.x),
                                               static_cast<Floats*>(kernel.y),
                                               static_cast<Winners*>(kernel.winners)});
}

template <bool adjoint>
void run_avg_pool(const Executor& executor, const kernels::AvgPool& kernel) {
  map_pixels(
      executor, kernel, adjoint ? &kernels::WindowAxis::input : &kernels::WindowAxis::output,
      PackedAvgPoolBody<adjoint>{
          kernel.count_padding, static_cast<float>(kernels::overflow_guard(kernel.window.taps())),
          static_cast<const Floats*>(kernel.from), static_cast<Floats*>(kernel.to)});
}

}  // namespace

kernels::Path run_tuned(const Executor& executor, const kernels::MaxPool& kernel) {
  if (!suits_plane(kernel) || !are_aligned(kernel.x, kernel.y) ||
      !are_aligned<uint8_t>(kernel.winners)) {
    return kernels::declined;
  }
  (kernel.propagate_nans ? run_max_pool<true> : run_max_pool<false>)(executor, kernel);
  return packed_path;
}

kernels::Path run_tuned(const Executor& executor, const kernels::WinnerRoute& kernel) {
  if (kernel.direction != kernels::WinnerRoute::Direction::to_input || !suits_plane(kernel) ||
      !are_aligned(kernel.from, kernel.to) || !are_aligned<uint8_t>(kernel.winners)) {
    return kernels::declined;
  }
  map_pixels(executor, kernel, &kernels::WindowAxis::input,
             PackedMaxPoolGradBody{static_cast<const Winners*>(kernel.winners),
                                   static_cast<const Floats*>(kernel.from),
                                   static_cast<Floats*>(kernel.to)});
  return packed_path;
}

kernels::Path run_tuned(const Executor& executor, const kernels::AvgPool& kernel) {
  if (!suits_plane(kernel) || !are_aligned(kernel.from, kernel.to)) return kernels::declined;
  (kernel.adjoint ? run_avg_pool<true> : run_avg_pool<false>)(executor, kernel);
  return packed_path;
}

}  // namespace spool::cuda
