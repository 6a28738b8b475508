// JPEG by libjpeg and PNG by libspng. Errors are in the name of `path`.
#pragma once

#include <optional>
#include <string_view>

#include "data/image/part.h"

namespace spool::detail {

struct StoredImage {
  Tensor pixels;
  /// Cameras store pixels as the sensor lay, and say in EXIF, from 1 to 8, how to turn them.
  int64_t orientation = 1;
  /// Set if only this was decoded.
  std::optional<Box> part = {};
};

struct ImageFile {
  const std::string& path;
  std::string bytes;
  int64_t max_pixels;

  void check_size(int64_t height, int64_t width) const;
};

inline constexpr std::string_view exif_mark{"Exif\0\0", 6};

/// `bytes` start with that mark.
int64_t orientation_in(std::string_view bytes);

/// It may ask `pick`, if there is one, what is needed.
StoredImage decode_jpeg(const ImageFile& file, const PickPart& pick);
StoredImage decode_png(const ImageFile& file);
StoredImage decode_png_mask(const ImageFile& file);

/// u8 [H,W,4] as RGB: the fourth channel weighs the others against a grey `background`.
Tensor blend_onto(uint8_t background, const Tensor& pixels);

/// These take u8 [H,W,C] on the CPU.
std::string encode_jpeg(const std::string& path, const Tensor& image, int quality);
std::string encode_png(const std::string& path, const Tensor& image);

/// "JPEG", "PNG", "WebP" and so on, from a file's first 16 bytes. Empty if it is no known picture.
std::string_view picture_format(std::string_view head);

}  // namespace spool::detail
