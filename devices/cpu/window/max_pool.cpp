// Max pools, their gradients, and the argmax indices of their winners.
#include "devices/cpu/tuned.h"
#include "devices/cpu/window/window_pass.h"
#include "devices/kernels/pool.h"

namespace spool::cpu {
namespace {

using Axis = kernels::WindowAxis;

bool has_wide_winners(const kernels::Window& window) {
  return kernels::winner_dtype(window) != DType::u8;
}

bool overlaps_much(const kernels::Window& window) {
  constexpr int64_t most_taps_to_gather = 20;
  return window.output_pixels() * window.taps() > most_taps_to_gather * window.input_pixels();
}

/// The place of each of `size` points that are `step` apart along each axis, in an array with
/// `strides` along its depth, height and width.
std::vector<int64_t> grid_places(const kernels::Window& window, int64_t Axis::* size,
                                 int64_t Axis::* step, const int64_t* strides) {
  const auto& [depth, height, width] = window.axes;
  std::vector<int64_t> places;
  places.reserve(depth.*size * height.*size * width.*size);
  for (int64_t d = 0; d < depth.*size; ++d) {
    for (int64_t h = 0; h < height.*size; ++h) {
      const int64_t row = d * depth.*step * strides[0] + h * height.*step * strides[1];
      for (int64_t w = 0; w < width.*size; ++w)
        places.push_back(row + w * width.*step * strides[2]);
    }
  }
  return places;
}

/// Where, in one image of the input, each window begins, and each tap from there.
struct TapPlaces {
  TapPlaces(const kernels::Window& window, int64_t channels) {
    const int64_t row = window.axes[2].input * channels;
    const std::array strides = {window.axes[1].input * row, row, channels};
    corners = grid_places(window, &Axis::output, &Axis::stride, strides.data());
    taps = grid_places(window, &Axis::size, &Axis::dilation, strides.data());
    int64_t padding = 0;
    for (const Axis& axis : window.axes)
      padding = padding * axis.input + axis.pad_before * channels;
    for (int64_t& corner : corners) corner -= padding;
  }

  std::vector<int64_t> corners;
  std::vector<int64_t> taps;
};

/// Gives each output the value at its winner, as a tangent or a second derivative needs.
template <class T, class Winner>
void read_winners(const kernels::WinnerRoute& route) {
  const int64_t channels = route.channels;
  const int64_t pixels = route.window.output_pixels();
  const TapPlaces places(route.window, channels);
  parallel_for(
      route.window.batch * pixels, grain_for(4 * channels + 16), [&](int64_t begin, int64_t end) {
        for (int64_t pixel = begin; pixel < end; ++pixel) {
          const int64_t corner = pixel / pixels * route.window.input_pixels() * channels +
                                 places.corners[pixel % pixels];
          const Winner* winners = static_cast<const Winner*>(route.winners) + pixel * channels;
          T* to = static_cast<T*>(route.to) + pixel * channels;
          for (int64_t c = 0; c < channels; ++c)
            to[c] = static_cast<const T*>(route.from)[corner + places.taps[winners[c]] + c];
        }
      });
}

/// A max pool's gradient, by adding each output's to the input that won. A gather looks at every
/// window that holds an input, so this is faster where windows overlap much.
/// Each task owns a slab of one sample's channels.
template <class T, class Winner>
void scatter(const kernels::WinnerRoute& route) {
  constexpr int64_t slab = 32;
  const kernels::Window& window = route.window;
  const int64_t channels = route.channels;
  const TapPlaces places(window, channels);
  const int64_t slabs = kernels::divide_up(channels, slab);
  const int64_t cost = 4 * window.input_pixels() * std::min(slab, channels);
  parallel_for(window.batch * slabs, grain_for(cost), [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task % slabs * slab;
      const int64_t count = std::min(slab, channels - first);
      T* dx = static_cast<T*>(route.to) + task / slabs * window.input_pixels() * channels + first;
      for (int64_t pixel = 0; pixel < window.input_pixels(); ++pixel) {
        std::fill_n(dx + pixel * channels, count, T{0});
      }
      int64_t output = task / slabs * window.output_pixels() * channels + first;
      for (const int64_t corner : places.corners) {
        const T* dy = static_cast<const T*>(route.from) + output;
        const Winner* winners = static_cast<const Winner*>(route.winners) + output;
        for (int64_t c = 0; c < count; ++c) dx[corner + places.taps[winners[c]] + c] += dy[c];
        output += channels;
      }
    }
  });
}

void translate_pixel(const kernels::WinnerIndex& translation, const int64_t* offsets,
                     int64_t pixel) {
  const auto [input_step, output_step, channels] =
      std::array{translation.input_strides[4], translation.output_strides[4], translation.channels};
  const uint8_t* const winners = static_cast<const uint8_t*>(translation.from) + pixel * channels;
  auto* argmax = static_cast<int64_t*>(translation.to);
  int64_t corner = 0;
  for (int a = 2; a >= 0; --a) {
    const Axis& axis = translation.window.axes[a];
    corner += axis.source(pixel % axis.output, 0) * translation.input_strides[a + 1];
    argmax += pixel % axis.output * translation.output_strides[a + 1];
    pixel /= axis.output;
  }
  corner += pixel * translation.input_strides[0];
  argmax += pixel * translation.output_strides[0];
  for (int64_t c = 0; c < channels; ++c) {
    argmax[c * output_step] = corner + offsets[winners[c]] + c * input_step;
  }
}

}  // namespace

kernels::Path run_tuned(const kernels::MaxPool& pool) {
  const WindowRoutines* routines = window_routines(pool.dtype);
  if (!routines || !Stencil::suits(pool.window)) return kernels::declined;
  const auto pass =
      WindowPass::of_pool(pool.window, Stencil::Target::output, pool.dtype, pool.channels);
  pass.run(pool.winners ? routines->max_with_winners : routines->max,
           MaxJob{pass.job(pool.x, pool.y), pool.propagate_nans, pool.winners,
                  has_wide_winners(pool.window)});
  return "stencil";
}

kernels::Path run_tuned(const kernels::WinnerRoute& route) {
  const WindowRoutines* routines = window_routines(route.dtype);
  if (!routines || !Stencil::suits(route.window)) return kernels::declined;
  if (route.direction == kernels::WinnerRoute::Direction::to_output) {
    detail::visit_float(route.dtype, [&]<class T>(T) {
      (has_wide_winners(route.window) ? read_winners<T, int64_t> : read_winners<T, uint8_t>)(route);
    });
    return "offsets";
  }
  if (overlaps_much(route.window) || has_wide_winners(route.window)) {
    detail::visit_float(route.dtype, [&]<class T>(T) {
      (has_wide_winners(route.window) ? scatter<T, int64_t> : scatter<T, uint8_t>)(route);
    });
    return "scatter";
  }
  const auto pass =
      WindowPass::of_pool(route.window, Stencil::Target::input, route.dtype, route.channels);
  const auto* winners = static_cast<const uint8_t*>(route.winners);
  const int64_t outputs = route.window.batch * route.window.output_pixels() * route.channels;
  pass.run(routines->route, RouteJob{pass.job(route.from, route.to), winners, winners + outputs});
  return "stencil";
}

kernels::Path run_tuned(const kernels::WinnerIndex& translation) {
  const kernels::Window& window = translation.window;
  if (translation.direction != kernels::WinnerIndex::Direction::to_index ||
      translation.channel_window > 1 || has_wide_winners(window)) {
    return kernels::declined;
  }
  const auto offsets =
      grid_places(window, &Axis::size, &Axis::dilation, &translation.input_strides[1]);
  parallel_for(window.batch * window.output_pixels(), grain_for(translation.channels + 16),
               [&](int64_t begin, int64_t end) {
                 for (int64_t i = begin; i < end; ++i)
                   translate_pixel(translation, offsets.data(), i);
               });
  return "offsets";
}

}  // namespace spool::cpu
