// JPEG and PNG files.
#pragma once

#include <spool/tensor.h>

namespace SPOOL_API spool {

struct LoadImageOptions {
  detail::NamedFields named = {};
  /// A larger image is refused from its header.
  int64_t max_pixels = int64_t{1} << 27;
};

/// RGB as u8 [H,W,3], as a viewer shows it: upright, and on white where it is transparent. The
/// content decides the format, not the name. A file that is cut short or damaged is refused.
Tensor load_image(const std::string& path, const LoadImageOptions& options = {});

/// The numbers that a PNG of classes stores, as i64 [H,W]: indices into its palette, or grey
/// levels.
Tensor load_mask(const std::string& path, const LoadImageOptions& options = {});

struct SaveImageOptions {
  detail::NamedFields named = {};
  /// A JPEG's, from 1 to 100.
  int quality = 95;
};

/// u8 [H,W,3], or grey [H,W] or [H,W,1], from any device. A PNG may also be RGBA. `path` ends in
/// .png, .jpg or .jpeg, and is replaced all at once.
void save_image(const std::string& path, const Tensor& image, const SaveImageOptions& options = {});

}  // namespace spool
