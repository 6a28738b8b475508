// Turns a max pool's winners into argmax indices, by a table of each tap's offset.
#include "devices/cpu/parallel.h"
#include "devices/cpu/tuned.h"
#include "devices/kernels/pool.h"

namespace spool::cpu {
namespace {

std::vector<int64_t> tap_offsets(const kernels::WinnerIndex& translation) {
  std::vector<int64_t> offsets(translation.window.taps());
  for (int64_t tap = 0; tap < std::ssize(offsets); ++tap) {
    int64_t rest = tap;
    for (int a = 2; a >= 0; --a) {
      const kernels::WindowAxis& axis = translation.window.axes[a];
      offsets[tap] += rest % axis.size * axis.dilation * translation.input_strides[a + 1];
      rest /= axis.size;
    }
  }
  return offsets;
}

void translate_pixel(const kernels::WinnerIndex& translation, const int64_t* offsets,
                     int64_t pixel) {
  const auto [input_step, output_step, channels] =
      std::array{translation.input_strides[4], translation.output_strides[4], translation.channels};
  const uint8_t* const winners = static_cast<const uint8_t*>(translation.from) + pixel * channels;
  auto* argmax = static_cast<int64_t*>(translation.to);
  int64_t corner = 0;
  for (int a = 2; a >= 0; --a) {
    const kernels::WindowAxis& axis = translation.window.axes[a];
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

kernels::Path run_tuned(const kernels::WinnerIndex& translation) {
  const kernels::Window& window = translation.window;
  if (translation.direction != kernels::WinnerIndex::Direction::to_index ||
      translation.channel_window > 1 || kernels::winner_dtype(window) != DType::u8) {
    return kernels::declined;
  }
  const std::vector<int64_t> offsets = tap_offsets(translation);
  parallel_for(window.batch * window.output_pixels(), grain_for(translation.channels + 16),
               [&](int64_t begin, int64_t end) {
                 for (int64_t i = begin; i < end; ++i)
                   translate_pixel(translation, offsets.data(), i);
               });
  return "offsets";
}

}  // namespace spool::cpu
