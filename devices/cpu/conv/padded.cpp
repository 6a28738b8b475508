#include "devices/cpu/conv/padded.h"

#include <algorithm>

#include "devices/cpu/bf16/words.h"
#include "devices/cpu/parallel.h"

namespace spool::cpu::product {
namespace {

using kernels::ConvPass;

int64_t channels_of(const kernels::Conv& conv) {
  return conv.pass == ConvPass::input_grad ? conv.out_channels : conv.in_channels;
}

PaddedAxis padded_input(const kernels::WindowAxis& axis) {
  const int64_t last = axis.source(axis.output - 1, axis.size - 1);
  return {std::max<int64_t>(axis.pad_before, 0), axis.input,
          std::max<int64_t>(last + 1 - axis.input, 0)};
}

PaddedAxis padded_output(const kernels::WindowAxis& axis) {
  const int64_t last = (axis.input - 1 + axis.pad_before) / axis.stride;
  return {std::max<int64_t>((axis.span() - 1 - axis.pad_before) / axis.stride, 0), axis.output,
          std::max<int64_t>(last + 1 - axis.output, 0)};
}

/// Fills the padded rows [begin, end), counted through all planes and images.
/// `copy(image, row, to)` supplies what lies between the margins.
template <class T, class Copy>
void fill_rows(const std::array<PaddedAxis, 3>& axes, int64_t channels, int64_t begin, int64_t end,
               T* to, const Copy& copy) {
  const auto& [depth, height, width] = axes;
  int64_t y = begin % height.total();
  int64_t z = begin / height.total() % depth.total();
  int64_t image = begin / height.total() / depth.total();
  for (int64_t row = begin; row < end; ++row) {
    T* target = to + row * width.total() * channels;
    T* const row_end = target + width.total() * channels;
    if (z >= depth.before && z < depth.before + depth.extent && y >= height.before &&
        y < height.before + height.extent) {
      target = std::fill_n(target, width.before * channels, T{0});
      copy(image, (z - depth.before) * height.extent + y - height.before, target);
      target += width.extent * channels;
    }
    std::fill(target, row_end, T{0});
    if (++y < height.total()) continue;
    y = 0;
    if (++z < depth.total()) continue;
    z = 0;
    ++image;
  }
}

}  // namespace

std::array<PaddedAxis, 3> padded_axes(const kernels::Conv& conv) {
  const auto pad = conv.pass == ConvPass::input_grad ? &padded_output : &padded_input;
  return {pad(conv.window.axes[0]), pad(conv.window.axes[1]), pad(conv.window.axes[2])};
}

bool is_dear_to_pad(const kernels::Conv& conv) {
  const kernels::Window& window = conv.window;
  const int64_t lanes = tile_kernels<float>()->lanes / (conv.dtype == DType::f64 ? 2 : 1);
  const int64_t vectors = divide_up(conv.out_channels / conv.groups, lanes);
  return conv.pass != ConvPass::input_grad && kernels::ConvCounts(conv).a >= 1 << 20 &&
         window.output_pixels() * window.taps() * vectors <= 5 * window.input_pixels();
}

std::optional<ImageRounding> ImageRounding::of(const kernels::Conv& conv) {
  if (conv.precision != Precision::bf16 || !bf16_kernels() || is_dear_to_pad(conv)) return {};
  const kernels::Window& window = conv.window;
  const int64_t pixels =
      conv.pass == ConvPass::input_grad ? window.output_pixels() : window.input_pixels();
  const double uses =
      static_cast<double>(window.taps() * window.output_pixels()) / static_cast<double>(pixels);
  if (uses < 2) return {};
  if (conv.pass != ConvPass::filter_grad) {
    if (channels_of(conv) / conv.groups % 2 != 0) return {};
    return ImageRounding{uses, 1};
  }
  if (window.batch % 2 != 0) return {};
  // With a row of a square for each channel, squares need not transpose the images.
  const bool fills_rows = bf16_kernels()->takes_squares && window.batch % (2 * square_side) == 0;
  return ImageRounding{uses, fills_rows ? 2 * square_side : 2};
}

template <class T>
PaddedImages<T>::PaddedImages(const kernels::Conv& conv)
    : origin_(static_cast<const T*>(conv.a)), rounding_(ImageRounding::of(conv)) {
  std::array<PaddedAxis, 3> axes = padded_axes(conv);
  if (is_dear_to_pad(conv)) {
    for (PaddedAxis& axis : axes) axis = {0, axis.extent, 0};
  }
  const int64_t channels = rounding_ ? channels_of(conv) * interleaved() / 2 : channels_of(conv);
  image_step_ = channels;
  int64_t margin = 0;
  for (int axis = 2; axis >= 0; --axis) {
    steps_[axis] = image_step_;
    margin += axes[axis].before * image_step_;
    image_step_ *= axes[axis].total();
    has_margin_ = has_margin_ || axes[axis].total() > axes[axis].extent;
  }
  if (!has_margin_ && !rounding_) return;

  const int64_t row_size = axes[2].extent * channels_of(conv);
  const int64_t image_size = axes[0].extent * axes[1].extent * row_size;
  const auto copy_row = [&](int64_t image, int64_t row, T* to) {
    const T* from = origin_ + image * interleaved() * image_size + row * row_size;
    if constexpr (std::is_same_v<T, float>) {
      if (rounding_) return round_interleaved(from, interleaved(), image_size, row_size, to);
    }
    std::copy_n(from, row_size, to);
  };
  const int64_t batch = conv.window.batch / interleaved();
  T* const copy = copy_.emplace(batch * image_step_ + (rounding_ ? overhang : 0)).data();
  const int64_t rows = batch * axes[0].total() * axes[1].total();
  parallel_for(rows, grain_for(steps_[1]), [&](int64_t begin, int64_t end) {
    fill_rows(axes, channels, begin, end, copy, copy_row);
  });
  origin_ = copy + margin;
}

template class PaddedImages<float>;
template class PaddedImages<double>;

}  // namespace spool::cpu::product
