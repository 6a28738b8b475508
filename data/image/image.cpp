#include <libexif/exif-data.h>
#include <spool/arrange.h>
#include <spool/image.h>

#include <filesystem>

#include "core/settings.h"
#include "core/tensor_access.h"
#include "data/image/codecs.h"
#include "data/names.h"
#include "io/disk/atomic_file.h"
#include "io/file_kind.h"

namespace spool {
namespace detail {
namespace {

ImageFile read_image_file(const std::string& path, const LoadImageOptions& options) {
  require_at_least("load_image", "max_pixels", options.max_pixels, 1);
  InputFile file(path);
  const std::string_view format = picture_format(file.head(16));
  if (format.empty()) refuse_other_format(file, "a JPEG or PNG image");
  if (format != "JPEG" && format != "PNG") {
    fail(path, "is a {} image, whatever its name; convert it to JPEG or PNG", format);
  }
  // No pixel takes more than 8 bytes. Phones append a short film.
  if ((file.size() - (int64_t{64} << 20)) / 9 > options.max_pixels) {
    fail(path, "has {} bytes, too many for an image within max_pixels, {}", file.size(),
         options.max_pixels);
  }
  return {path, file.read_string(file.size(), "the image"), options.max_pixels};
}

Tensor upright(StoredImage stored) {
  const int64_t orientation = stored.orientation;
  Tensor image = std::move(stored.pixels);
  if (orientation < 2 || orientation > 8) return image;
  if (orientation >= 5) image = transpose(image, image.rank() == 2 ? Ints{1, 0} : Ints{1, 0, 2});
  const std::array<Ints, 4> mirrored_axes = {Ints{}, Ints{1}, Ints{0, 1}, Ints{0}};
  return flip(image, mirrored_axes[(orientation - 1) % 4]);
}

StoredImage decode(const ImageFile& file, const PickPart& pick) {
  return picture_format(file.bytes) == "PNG" ? decode_png(file) : decode_jpeg(file, pick);
}

}  // namespace

std::pair<Tensor, Box> load_image_part(const std::string& path, const PickPart& pick) {
  const StoredImage stored = decode(read_image_file(path, {}), pick);
  const Tensor image = upright(stored);
  return {image, stored.part ? *stored.part : pick({0, 0, image.dim(0), image.dim(1)})};
}

int64_t orientation_in(std::string_view bytes) {
  const std::unique_ptr<ExifData, void (*)(ExifData*)> exif(exif_data_new(), exif_data_unref);
  if (!exif) throw std::bad_alloc();
  exif_data_load_data(exif.get(), reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  const ExifEntry* entry = exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  const ExifByteOrder order = exif_data_get_byte_order(exif.get());
  if (!entry || entry->size < 2) return 1;
  const bool is_long = entry->format == EXIF_FORMAT_LONG && entry->size >= 4;
  return is_long ? exif_get_long(entry->data, order) : exif_get_short(entry->data, order);
}

Tensor blend_onto(uint8_t background, const Tensor& pixels) {
  Tensor image = TensorAccess::allocate({pixels.dim(0), pixels.dim(1), 3}, DType::u8);
  auto* out = static_cast<uint8_t*>(TensorAccess::writable(image));
  const std::span<const uint8_t> in = pixels.values<uint8_t>();
  for (std::size_t pixel = 0; pixel < in.size(); pixel += 4) {
    const int weight = in[pixel + 3];
    for (int channel = 0; channel < 3; ++channel) {
      *out++ = (in[pixel + channel] * weight + background * (255 - weight) + 127) / 255;
    }
  }
  return image;
}

void ImageFile::check_size(int64_t height, int64_t width) const {
  if (height * width <= max_pixels) return;
  fail(path, "is {}x{}, which is more than max_pixels, {}; shrink it, or raise that option", width,
       height, max_pixels);
}

std::string_view picture_format(std::string_view head) {
  using namespace std::string_view_literals;
  const auto has = [&](std::size_t at, std::string_view mark) {
    return head.size() >= at && head.substr(at).starts_with(mark);
  };
  if (has(0, "\xFF\xD8\xFF")) return "JPEG";
  if (has(0, "\x89PNG")) return "PNG";
  if (has(0, "GIF8")) return "GIF";
  if (has(0, "RIFF") && has(8, "WEBP")) return "WebP";
  if (has(0, "BM") && has(6, "\0\0\0\0"sv)) return "BMP";
  if (has(0, "II*\0"sv) || has(0, "MM\0*"sv)) return "TIFF or raw";
  if (has(4, "ftyphei") || has(4, "ftypmif1") || has(4, "ftypavi")) return "HEIC or AVIF";
  return {};
}

}  // namespace detail

Tensor load_image(const std::string& path, const LoadImageOptions& options) {
  return detail::upright(detail::decode(detail::read_image_file(path, options), {}));
}

Tensor load_mask(const std::string& path, const LoadImageOptions& options) {
  const detail::ImageFile file = detail::read_image_file(path, options);
  if (detail::picture_format(file.bytes) != "PNG") {
    detail::fail(path, "is a JPEG, which does not keep numbers exactly; a mask must be a PNG");
  }
  return detail::upright(decode_png_mask(file));
}

void save_image(const std::string& path, const Tensor& image, const SaveImageOptions& options) {
  using detail::fail;
  const std::string extension = detail::caseless(std::filesystem::path(path).extension().string());
  const bool is_png = extension == ".png";
  if (!is_png && extension != ".jpg" && extension != ".jpeg") {
    fail(path, "an image's name must end in .png, .jpg or .jpeg");
  }
  if (options.quality < 1 || options.quality > 100) {
    fail(path, "quality is {}, but must be from 1 to 100", options.quality);
  }
  if (image.dtype() != DType::u8) {
    fail(path, "an image must be u8, not {}; scale it to [0, 255], round and cast it",
         image.dtype());
  }
  const int64_t channels = image.rank() == 3 ? image.dim(2) : image.rank() == 2;
  if (image.numel() == 0 || (channels != 1 && channels != 3 && (channels != 4 || !is_png))) {
    fail(path, "an image is [H,W], [H,W,1], [H,W,3] or, in a PNG, [H,W,4], but this is {}",
         image.shape());
  }
  if (std::max(image.dim(0), image.dim(1)) > INT32_MAX)
    fail(path, "{} is too large", image.shape());
  const Tensor pixels =
      reshape(detail::TensorAccess::transfer(image), {image.dim(0), image.dim(1), channels});
  detail::write_atomically(path, is_png ? detail::encode_png(path, pixels)
                                        : detail::encode_jpeg(path, pixels, options.quality));
}

}  // namespace spool
