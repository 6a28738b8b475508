#include "devices/cpu/conv/padded.h"

#include <algorithm>

#include "devices/cpu/parallel.h"

namespace spool::cpu::product {
namespace {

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
template <class T>
void copy_rows(const T* from, const std::array<PaddedAxis, 3>& axes, int64_t channels,
               int64_t begin, int64_t end, T* to) {
  const auto& [depth, height, width] = axes;
  const int64_t length = width.extent * channels;
  int64_t y = begin % height.total();
  int64_t z = begin / height.total() % depth.total();
  int64_t image = begin / height.total() / depth.total();
  for (int64_t row = begin; row < end; ++row) {
    T* target = to + row * width.total() * channels;
    T* const row_end = target + width.total() * channels;
    if (z >= depth.before && z < depth.before + depth.extent && y >= height.before &&
        y < height.before + height.extent) {
      const int64_t plane = image * depth.extent + z - depth.before;
      target = std::fill_n(target, width.before * channels, T{0});
      target =
          std::copy_n(from + (plane * height.extent + y - height.before) * length, length, target);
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
  const auto pad = conv.pass == kernels::ConvPass::input_grad ? &padded_output : &padded_input;
  return {pad(conv.window.axes[0]), pad(conv.window.axes[1]), pad(conv.window.axes[2])};
}

template <class T>
PaddedImages<T>::PaddedImages(const kernels::Conv& conv, bool may_copy)
    : origin_(static_cast<const T*>(conv.a)) {
  std::array<PaddedAxis, 3> axes = padded_axes(conv);
  for (PaddedAxis& axis : axes) axis = may_copy ? axis : PaddedAxis{0, axis.extent, 0};
  const int64_t channels =
      conv.pass == kernels::ConvPass::input_grad ? conv.out_channels : conv.in_channels;
  image_step_ = channels;
  int64_t margin = 0;
  bool needs_margin = false;
  for (int axis = 2; axis >= 0; --axis) {
    steps_[axis] = image_step_;
    margin += axes[axis].before * image_step_;
    image_step_ *= axes[axis].total();
    needs_margin = needs_margin || axes[axis].total() > axes[axis].extent;
  }
  if (!needs_margin) return;

  T* const copy = copy_.emplace(conv.window.batch * image_step_).data();
  const int64_t rows = conv.window.batch * axes[0].total() * axes[1].total();
  parallel_for(rows, grain_for(steps_[1]), [&](int64_t begin, int64_t end) {
    copy_rows(origin_, axes, channels, begin, end, copy);
  });
  origin_ = copy + margin;
}

template class PaddedImages<float>;
template class PaddedImages<double>;

}  // namespace spool::cpu::product
