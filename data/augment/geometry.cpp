#include <spool/arrange.h>
#include <spool/image.h>
#include <spool/math.h>
#include <spool/resize.h>

#include <algorithm>
#include <cmath>

#include "core/function_ref.h"
#include "core/settings.h"
#include "data/augment/picture.h"

namespace spool {

using detail::Box;
using detail::box_of;
using detail::draw_chances;
using detail::fail;

namespace {

std::pair<int64_t, int64_t> sides_of(const char* op, const Ints& size) {
  if (size.empty() || size.size() > 2 || std::min(size[0], size[-1]) < 1) {
    fail(op, "the size is {}, but must be one or two positive lengths", size);
  }
  if (constexpr int64_t most = LoadImageOptions().max_pixels; size[0] > most / size[-1]) {
    fail(op, "the result would be {}x{}, which is more than {} pixels", size[-1], size[0], most);
  }
  return {size[0], size[-1]};
}

Sample move_with_masks(const char* op, Sample sample,
                       detail::FunctionRef<Tensor(const Tensor&, bool is_mask)> move) {
  const Box whole = box_of(op, sample.input);
  const auto move_mask = [&](std::string_view what, Tensor& mask) {
    if (!mask.defined() || mask.rank() < 2) return;
    if (mask.rank() > 3 || mask.dim(0) != whole.height || mask.dim(1) != whole.width) {
      fail(op,
           "{} is {}, which is no mask of the picture {}, so it cannot move with it; add what "
           "must stay put to the sample afterwards",
           what, mask.shape(), sample.input.shape());
    }
    mask = move(mask, true);
  };
  move_mask("the target", sample.target);
  for (auto& [name, input] : sample.named_inputs) move_mask('\'' + name + '\'', input);
  sample.input = move(sample.input, false);
  return sample;
}

Tensor crop(const Tensor& x, const Box& box) {
  return slice(x, {box.top, box.left}, {box.top + box.height, box.left + box.width});
}

Sample resize_part(const char* op, Sample sample, const Box& part, const Ints& size,
                   Interpolation interpolation) {
  const std::pair sides = sides_of(op, size);
  return move_with_masks(op, std::move(sample), [&](const Tensor& x, bool is_mask) {
    const auto [height, width] = sides;
    if (!is_mask && x.dtype() == DType::u8) {
      return to(resize_bytes(to(x, Device::cpu()), part, height, width, interpolation), x.device());
    }
    const auto resize = is_mask                                   ? resize_nearest
                        : interpolation == Interpolation::bicubic ? resize_bicubic
                                                                  : resize_bilinear;
    const Tensor resized =
        resize(reshape(crop(x, part), {part.height, part.width, -1}), {height, width},
               {.layout = "HWC", .alignment = PixelAlignment::centers, .antialias = !is_mask});
    return x.rank() == 2 ? squeeze(resized, 2) : resized;
  });
}

/// One of 0 to `count` - 1.
int64_t pick(double chance, int64_t count) {
  return static_cast<int64_t>(chance * static_cast<double>(count));
}

Box random_part(const Box& whole, const Generator& random, const RandomCropOptions& options) {
  for (const auto& [name, range] : {std::pair{"scale", options.scale}, {"ratio", options.ratio}}) {
    if (range[0] > 0 && range[0] <= range[1] && std::isfinite(range[1])) continue;
    fail("random_resized_crop", "{} is from {} to {}, but must be a positive range", name, range[0],
         range[1]);
  }
  constexpr int attempts = 10;
  const auto height = static_cast<double>(whole.height);
  const auto width = static_cast<double>(whole.width);
  const auto [narrowest, widest] = options.ratio;
  const std::vector<double> chances = draw_chances(random, 2 + 2 * attempts);
  for (int i = 1; i <= attempts; ++i) {
    const double area =
        height * width * std::lerp(options.scale[0], options.scale[1], chances[2 * i]);
    const double ratio = narrowest * std::pow(widest / narrowest, chances[2 * i + 1]);
    const double tall = std::round(std::sqrt(area / ratio));
    const double wide = std::round(std::sqrt(area * ratio));
    if (!(tall >= 1 && tall <= height && wide >= 1 && wide <= width)) continue;
    Box part{0, 0, std::llround(tall), std::llround(wide)};
    part.top = pick(chances[0], whole.height - part.height + 1);
    part.left = pick(chances[1], whole.width - part.width + 1);
    return part;
  }
  // None fitted, so it is the largest middle part that the ratios allow.
  const int64_t tall = std::llround(std::clamp(width / narrowest, 1.0, height));
  const int64_t wide = std::llround(std::clamp(height * widest, 1.0, width));
  return {(whole.height - tall) / 2, (whole.width - wide) / 2, tall, wide};
}

}  // namespace

Sample resize_image(Sample sample, const Ints& size, const ResizeImageOptions& options) {
  constexpr const char* op = "resize_image";
  const Box whole = box_of(op, sample.input);
  const auto [height, width] = sides_of(op, size);
  const int64_t shorter = std::min(whole.height, whole.width);
  const Ints sides = {height * whole.height / shorter, width * whole.width / shorter};
  return resize_part(op, std::move(sample), whole, size.size() == 1 ? sides : size,
                     options.interpolation);
}

Tensor resize_image(const Tensor& image, const Ints& size, const ResizeImageOptions& options) {
  return resize_image(Sample{image}, size, options).input;
}

Sample center_crop(Sample sample, const Ints& size) {
  constexpr const char* op = "center_crop";
  const Box whole = box_of(op, sample.input);
  const auto [height, width] = sides_of(op, size);
  // torchvision rounds a half to even when it crops, and down when it pads.
  const auto start = [](int64_t spare) { return spare <= 0 ? 0 : spare / 2 + (spare % 4 == 3); };
  const auto margin = [](int64_t missing) { return Margin(missing / 2, (missing + 1) / 2); };
  const Box part{start(whole.height - height), start(whole.width - width),
                 std::min(height, whole.height), std::min(width, whole.width)};
  const std::vector<Margin> margins = {margin(height - part.height), margin(width - part.width), 0};
  return move_with_masks(op, std::move(sample), [&](const Tensor& x, bool /*is_mask*/) {
    return pad(crop(x, part), std::span(margins).first(x.rank()));
  });
}

Tensor center_crop(const Tensor& image, const Ints& size) {
  return center_crop(Sample{image}, size).input;
}

Sample random_resized_crop(Sample sample, const Ints& size, const Generator& random,
                           const RandomCropOptions& options) {
  constexpr const char* op = "random_resized_crop";
  const Box part = random_part(box_of(op, sample.input), random, options);
  return resize_part(op, std::move(sample), part, size, options.interpolation);
}

Sample random_resized_crop(const ImageFolder& folder, int64_t index, const Ints& size,
                           const Generator& random, const RandomCropOptions& options) {
  const auto [image, part] = detail::load_image_part(
      folder.path(index), [&](const Box& whole) { return random_part(whole, random, options); });
  return resize_part("random_resized_crop", {image, scalar(folder.label(index))}, part, size,
                     options.interpolation);
}

Sample random_flip(Sample sample, const Generator& random, const FlipOptions& options) {
  constexpr const char* op = "random_flip";
  const std::vector<double> drawn = draw_chances(random, 2);
  Ints axes;
  for (const int axis : {0, 1}) {
    const double chance = axis == 0 ? options.vertical : options.horizontal;
    detail::require_fraction(op, axis == 0 ? "vertical" : "horizontal", chance);
    if (drawn[axis] < chance) axes.push_back(axis);
  }
  return move_with_masks(op, std::move(sample), [&](const Tensor& x, bool /*is_mask*/) {
    return axes.empty() ? x : flip(x, axes);
  });
}

Sample cutout(Sample sample, const Ints& size, const Generator& random) {
  box_of("cutout", sample.input);
  const auto [height, width] = sides_of("cutout", size);
  const std::vector<double> chances = draw_chances(random, 2);
  Ints dims = sample.input.shape();
  Ints starts = dims;
  starts[-1] = 0;
  for (const int axis : {0, 1}) {
    const int64_t side = axis == 0 ? height : width;
    const int64_t first = pick(chances[axis], dims[axis]) - side / 2;
    starts[axis] = std::max<int64_t>(first, 0);
    dims[axis] = std::min(first + side, dims[axis]) - starts[axis];
  }
  const Tensor block =
      zeros(dims, {.dtype = sample.input.dtype(), .device = sample.input.device()});
  sample.input = slice_update(std::move(sample.input), block, starts);
  return sample;
}

}  // namespace spool
