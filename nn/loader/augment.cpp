// Flips and shifts as one gather of pixels, so that they run on any device.
#include <spool/arrange.h>
#include <spool/math.h>

#include <algorithm>

#include "core/fail.h"
#include "nn/loader/loader_state.h"

namespace spool::detail {
namespace {

/// Where in the padded batch each pixel of the result comes from, as [count, height, width].
Tensor pixel_sources(const Tensor& images, const std::vector<int64_t>& samples,
                     const EpochPlan& plan, int64_t max_shift) {
  const int64_t count = images.dim(0);
  const int64_t height = images.dim(1);
  const int64_t width = images.dim(2);
  // A pixel's place is the start of its row plus its column.
  std::vector<int64_t> rows;
  std::vector<int64_t> columns;
  const int64_t padded_height = height + 2 * max_shift;
  const int64_t padded_width = width + 2 * max_shift;
  for (int64_t i = 0; i < count; ++i) {
    const bool flipped = !plan.flips.empty() && plan.flips[samples[i]] != 0;
    const int64_t top = plan.shifts.empty() ? 0 : plan.shifts[2 * samples[i]];
    const int64_t left = plan.shifts.empty() ? 0 : plan.shifts[2 * samples[i] + 1];
    for (int64_t y = 0; y < height; ++y) {
      rows.push_back((i * padded_height + top + y) * padded_width);
    }
    for (int64_t x = 0; x < width; ++x) columns.push_back(left + (flipped ? width - 1 - x : x));
  }
  return to(tensor(rows, {count, height, 1}), images.device()) +
         to(tensor(columns, {count, 1, width}), images.device());
}

Tensor gather_pixels(const Tensor& maps, const Tensor& sources, int64_t max_shift) {
  if (maps.numel() == 0) return maps;
  const Tensor padded =
      pad(reshape(maps, {maps.dim(0), maps.dim(1), maps.dim(2), -1}), {0, max_shift, max_shift, 0});
  return reshape(take(reshape(padded, {-1, padded.dim(-1)}), to(sources, maps.device())),
                 maps.shape());
}

Tensor move_maps(const Tensor& maps, const Tensor& sources, int64_t max_shift) {
  if (maps.rank() < 3) return maps;
  const int64_t height = sources.dim(1);
  const int64_t width = sources.dim(2);
  if (maps.dim(1) == height && maps.dim(2) == width) {
    return gather_pixels(maps, sources, max_shift);
  }
  if (maps.rank() == 4 && maps.dim(2) == height && maps.dim(3) == width) {
    const Tensor moved = gather_pixels(transpose(maps, {0, 2, 3, 1}), sources, max_shift);
    return transpose(moved, {0, 3, 1, 2});
  }
  const auto is_map_from = [&](int axis) {
    if (axis + 1 >= maps.rank()) return false;
    const int64_t tall = maps.dim(axis) * width;
    const int64_t wide = maps.dim(axis + 1) * height;
    // Anything smaller, or of quite another form, is more likely a table, of boxes say.
    return std::min(maps.dim(axis), maps.dim(axis + 1)) >= 5 &&
           4 * std::max(tall, wide) <= 5 * std::min(tall, wide);
  };
  if (is_map_from(1) || is_map_from(2)) {
    fail("DataLoader",
         "a batch's {} looks like maps of the {}x{} images at another scale, which flip and "
         "max_shift cannot move with them; augment both in a reader, or flatten what must stay put",
         maps.shape(), height, width);
  }
  return maps;
}

}  // namespace

Batch augment(const Batch& batch, const std::vector<int64_t>& samples, const EpochPlan& plan,
              int64_t max_shift) {
  const Tensor& images = batch.inputs;
  if (!images.defined()) fail("DataLoader", "flip and max_shift need images as the unnamed input");
  if (images.rank() != 3 && images.rank() != 4) {
    fail("DataLoader", "flip and max_shift need images, [N,H,W] or [N,H,W,C], but a batch is {}",
         images.shape());
  }
  if (max_shift > 0 && max_shift >= std::min(images.dim(1), images.dim(2))) {
    fail("DataLoader", "max_shift {} could move a whole {}x{} image out of view; is {} NCHW?",
         max_shift, images.dim(1), images.dim(2), images.shape());
  }
  if (images.numel() == 0) return batch;
  const Tensor sources = pixel_sources(images, samples, plan, max_shift);
  return map_batch(batch, [&](const Tensor& part) { return move_maps(part, sources, max_shift); });
}

}  // namespace spool::detail
