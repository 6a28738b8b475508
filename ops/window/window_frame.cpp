#include "ops/window/window_frame.h"

#include <spool/arrange.h>

#include <algorithm>

namespace spool::detail {
namespace {

Ints channels_last_dims(const LayoutAxes& layout, const Ints& dims) {
  Ints result;
  for (const int64_t axis : layout.channels_last_order()) result.push_back(dims[axis]);
  return result;
}

/// Sees `x` as matrices of the given size, transposes each, and gives the result `shape`.
Tensor transpose_channel_runs(Tensor x, int64_t rows, int64_t columns, const Ints& shape) {
  if (x.numel() > 0) x = transpose(reshape(std::move(x), {-1, rows, columns}), {0, 2, 1});
  return reshape(std::move(x), shape);
}

/// The row-major strides of `dims` along n, d, h, w and c.
kernels::WinnerIndex::Strides strides_by_letter(const LayoutAxes& layout, const Ints& dims,
                                                bool with_batch) {
  kernels::WinnerIndex::Strides strides = {0, 1, 1, 1, 1};
  int64_t stride = 1;
  for (int axis = layout.rank() - 1; axis >= 0; --axis) {
    const char letter = layout.letters()[axis];
    if (letter == 'N' && !with_batch) continue;
    strides[std::string_view("NDHWC").find(letter)] = stride;
    stride *= dims[axis];
  }
  return strides;
}

}  // namespace

WindowFrame::WindowFrame(const WindowGeometry& geometry) : geometry_(geometry) {
  const LayoutAxes& layout = geometry.layout();
  const Ints& order = layout.channels_last_order();
  is_channels_last_ = std::is_sorted(order.begin(), order.end());
  const int64_t run = geometry.channel_window();
  require_known(geometry.op(), geometry.is_known());
  Ints input = channels_last_dims(layout, geometry.input_dims());
  kernel_.window = {layout.has_batch() ? input[0] : 1, geometry.axes()};
  if (run > 1 && input[-1] > 0) {
    input[-2] *= run;
    input[-1] /= run;
    kernels::WindowAxis& width = kernel_.window.axes[2];
    width = {input[-2], width.output, run, width.stride * run};
  }
  kernel_.input = input;
  kernel_.output = channels_last_dims(layout, geometry.output_dims());
}

Tensor WindowFrame::input_to_kernel(Tensor x) const {
  x = output_to_kernel(std::move(x));
  const int64_t run = geometry_.channel_window();
  if (run == 1) return x;
  return transpose_channel_runs(std::move(x), kernel_.input[-1], run, kernel_.input);
}

Tensor WindowFrame::input_from_kernel(Tensor x) const {
  if (const int64_t run = geometry_.channel_window(); run > 1) {
    x = transpose_channel_runs(std::move(x), run, kernel_.input[-1],
                               channels_last_dims(geometry_.layout(), geometry_.input_dims()));
  }
  return output_from_kernel(std::move(x));
}

Tensor WindowFrame::output_to_kernel(Tensor y) const {
  if (is_channels_last_) return y;
  return transpose(y, geometry_.layout().channels_last_order());
}

Tensor WindowFrame::output_from_kernel(Tensor y) const {
  if (is_channels_last_) return y;
  const Ints& order = geometry_.layout().channels_last_order();
  Ints back = order;
  for (int axis = 0; axis < order.size(); ++axis) back[order[axis]] = axis;
  return transpose(y, back);
}

kernels::WinnerIndex WindowFrame::winner_index(kernels::WinnerIndex::Direction direction,
                                               bool batch_in_index) const {
  const LayoutAxes& layout = geometry_.layout();
  return {direction,
          geometry_.op(),
          kernel_.window,
          kernel_.input[-1],
          geometry_.channel_window(),
          strides_by_letter(layout, geometry_.input_dims(), batch_in_index),
          strides_by_letter(layout, geometry_.output_dims(), true),
          nullptr,
          nullptr};
}

}  // namespace spool::detail
