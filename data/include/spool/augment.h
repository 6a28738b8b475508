// Changes to one picture, [H,W,C] or [H,W], with torchvision's rules and defaults.
//
// Where the geometry changes, a target or named input of two or more axes is a mask: it must have
// the picture's height and width, and moves with it, each pixel taking its nearest one's value.
#pragma once

#include <spool/image_folder.h>
#include <spool/random.h>

#include <array>

namespace SPOOL_API spool {

/// Both widen where a picture shrinks, as Pillow's do.
enum class Interpolation { bilinear, bicubic };

struct ResizeImageOptions {
  detail::NamedFields named = {};
  Interpolation interpolation = Interpolation::bilinear;
};

/// For u8 or floats. `size` is {height, width}, or the length of the shorter side.
Sample resize_image(Sample sample, const Ints& size, const ResizeImageOptions& options = {});
Tensor resize_image(const Tensor& image, const Ints& size, const ResizeImageOptions& options = {});

/// Here and below, `size` is {height, width} or a square's side. What is missing is filled with 0.
Sample center_crop(Sample sample, const Ints& size);
Tensor center_crop(const Tensor& image, const Ints& size);

struct RandomCropOptions {
  detail::NamedFields named = {};
  /// The range of the part's share of the area.
  std::array<double, 2> scale = {0.08, 1};
  /// The range of its width over its height.
  std::array<double, 2> ratio = {3.0 / 4, 4.0 / 3};
  Interpolation interpolation = Interpolation::bilinear;
};

/// A random part, resized to `size`.
Sample random_resized_crop(Sample sample, const Ints& size, const Generator& random,
                           const RandomCropOptions& options = {});
/// The same bits as from `folder[index]`, but sooner: of a JPEG, it decodes little but that part.
Sample random_resized_crop(const ImageFolder& folder, int64_t index, const Ints& size,
                           const Generator& random, const RandomCropOptions& options = {});

struct FlipOptions {
  detail::NamedFields named = {};
  /// The chance of a mirror image from left to right, and of one from top to bottom.
  double horizontal = 0.5;
  double vertical = 0;
};

Sample random_flip(Sample sample, const Generator& random, const FlipOptions& options = {});

/// Sets a block of `size` around a random pixel to 0, as far as it lies in the picture. Masks stay.
Sample cutout(Sample sample, const Ints& size, const Generator& random);

struct JitterOptions {
  detail::NamedFields named = {};
  /// Each is scaled by a factor that is at most this far from 1, and not negative.
  double brightness = 0;
  double contrast = 0;
  double saturation = 0;
  /// Turns the hues by up to this part of the circle either way; at most 0.5.
  double hue = 0;
};

/// For u8 pictures, RGB or grey. The four changes come in a random order.
Sample color_jitter(Sample sample, const Generator& random, const JitterOptions& options);

struct NormalizeImageOptions {
  detail::NamedFields named = {};
  /// One for each channel, or one for all. These are ImageNet's.
  std::vector<double> mean = {0.485, 0.456, 0.406};
  std::vector<double> deviation = {0.229, 0.224, 0.225};
};

/// (x - mean) / deviation, with the channels last, so a batch will do too. u8 is first divided by
/// 255, and gives f32.
Sample normalize_image(Sample sample, const NormalizeImageOptions& options = {});
Tensor normalize_image(const Tensor& image, const NormalizeImageOptions& options = {});

}  // namespace spool
