#include "devices/cpu/window/winner_scatter.h"

#include <algorithm>
#include <vector>

#include "devices/cpu/simd/traffic.h"

namespace spool::cpu {
namespace {

/// The place in a sample of each of `size` points that are `step` apart along each axis.
std::vector<int64_t> grid_places(const kernels::WinnerRoute& route,
                                 int64_t kernels::WindowAxis::* size,
                                 int64_t kernels::WindowAxis::* step) {
  const auto& [depth, height, width] = route.window.axes;
  std::vector<int64_t> places;
  places.reserve(depth.*size * height.*size * width.*size);
  for (int64_t d = 0; d < depth.*size; ++d) {
    for (int64_t h = 0; h < height.*size; ++h) {
      const int64_t row = d * depth.*step * height.input + h * height.*step;
      for (int64_t w = 0; w < width.*size; ++w) {
        places.push_back((row * width.input + w * width.*step) * route.channels);
      }
    }
  }
  return places;
}

/// Each task owns a slab of one sample's channels.
template <class T, class Winner>
void scatter(const kernels::WinnerRoute& route) {
  using Axis = kernels::WindowAxis;
  constexpr int64_t slab = 32;
  const kernels::Window& window = route.window;
  const int64_t channels = route.channels;
  const std::vector<int64_t> corners = grid_places(route, &Axis::output, &Axis::stride);
  const std::vector<int64_t> taps = grid_places(route, &Axis::size, &Axis::dilation);
  int64_t padding = 0;
  for (const Axis& axis : window.axes) padding = padding * axis.input + axis.pad_before * channels;

  const int64_t slabs = pieces_of(channels, slab);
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
      for (const int64_t corner : corners) {
        const T* dy = static_cast<const T*>(route.from) + output;
        const Winner* winners = static_cast<const Winner*>(route.winners) + output;
        for (int64_t c = 0; c < count; ++c) dx[corner - padding + taps[winners[c]] + c] += dy[c];
        output += channels;
      }
    }
  });
}

}  // namespace

void scatter_to_winners(const kernels::WinnerRoute& route) {
  detail::visit_float(route.dtype, [&]<class T>(T) {
    const bool are_bytes = kernels::winner_dtype(route.window) == DType::u8;
    (are_bytes ? scatter<T, uint8_t> : scatter<T, int64_t>)(route);
  });
}

}  // namespace spool::cpu
