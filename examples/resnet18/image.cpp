#include "image.h"

#include <libexif/exif-data.h>
#include <spool/spool.h>
#include <stb_image.h>

#include <cmath>
#include <cstdio>
#include <cstring>

namespace resnet18 {
namespace {

using namespace spool;

constexpr int64_t resized_side = 235;
constexpr int64_t cropped_side = 224;

// RGBA as u8 [H,W,4].
Tensor decode(const std::string& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rb"), std::fclose);
  if (!file) throw Error(path, std::string("cannot be read: ") + std::strerror(errno));
  int width = 0;
  int height = 0;
  const std::unique_ptr<uint8_t, void (*)(void*)> pixels(
      stbi_load_from_file(file.get(), &width, &height, nullptr, 4), stbi_image_free);
  if (!pixels) {
    const char* reason = stbi_failure_reason();
    throw Error(path, std::string("is not a whole JPEG or PNG image (") +
                          (reason ? reason : "no reason given") + "); save it again as one");
  }
  const Shape shape{height, width, 4};
  return tensor(std::span<const uint8_t>(pixels.get(), shape.numel()), shape);
}

// Cameras store pixels as the sensor lay, and say in EXIF, from 1 to 8, how to turn them.
int orientation_of(const std::string& path) {
  const std::unique_ptr<ExifData, void (*)(ExifData*)> exif(exif_data_new_from_file(path.c_str()),
                                                            exif_data_unref);
  const ExifEntry* entry =
      exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (!entry || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  return exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
}

Tensor turn_upright(Tensor image, int orientation) {
  if (orientation < 2 || orientation > 8) return image;
  if (orientation >= 5) image = transpose(image, {1, 0, 2});
  const std::array<Ints, 4> mirrored_axes = {Ints{}, Ints{1}, Ints{0, 1}, Ints{0}};
  return flip(image, mirrored_axes[(orientation - 1) % 4]);
}

// Resizes one axis of [H,W,3] and keeps its middle.
Tensor resize_and_crop(const Tensor& image, int axis, int64_t resized) {
  Ints size = {image.dim(0), image.dim(1)};
  size[axis] = resized;
  const int64_t first = std::lrint(static_cast<double>(resized - cropped_side) / 2);
  return take(resize_bicubic(image, size, {.layout = "HWC", .antialias = true}),
              arange(cropped_side, {.dtype = DType::i64}) + first, axis);
}

}  // namespace

Tensor load_image(const std::string& path) {
  const Tensor pixels = decode(path);
  const auto parts = split_sizes(turn_upright(pixels, orientation_of(path)), {3, 1}, 2);
  return 255 - (255 - cast(parts[0], DType::f32)) * (cast(parts[1], DType::f32) / 255);
}

Tensor prepare(const Tensor& image) {
  // The longer axis is cropped first, or a thin strip would grow huge.
  const int longer = image.dim(1) > image.dim(0) ? 1 : 0;
  const Tensor middle =
      resize_and_crop(image, longer, image.dim(longer) * resized_side / image.dim(1 - longer));
  const Tensor cropped = clamp(resize_and_crop(middle, 1 - longer, resized_side), 0, 255);
  return (cropped / 255 - tensor<float>({0.485F, 0.456F, 0.406F})) /
         tensor<float>({0.229F, 0.224F, 0.225F});
}

}  // namespace resnet18
