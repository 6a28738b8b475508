// JPEG by libjpeg and PNG by libspng. Errors are in the name of `path`.
#pragma once

#include <spool/tensor.h>

#include <string_view>

namespace spool::detail {

struct StoredImage {
  Tensor pixels;     ///< As the sensor lay.
  std::string exif;  ///< From the "Exif" that a JPEG puts first. Empty if there is none.
};

struct ImageFile {
  const std::string& path;
  std::string bytes;
  int64_t max_pixels;

  void check_size(int64_t height, int64_t width) const;
};

inline constexpr std::string_view exif_mark{"Exif\0\0", 6};

StoredImage decode_jpeg(const ImageFile& file);
StoredImage decode_png(const ImageFile& file);
StoredImage decode_png_mask(const ImageFile& file);

/// These take u8 [H,W,C] on the CPU.
std::string encode_jpeg(const std::string& path, const Tensor& image, int quality);
std::string encode_png(const std::string& path, const Tensor& image);

/// "JPEG", "PNG", "WebP" and so on, from a file's first 16 bytes. Empty if it is no known picture.
std::string_view picture_format(std::string_view head);

}  // namespace spool::detail
