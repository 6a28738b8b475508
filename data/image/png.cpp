#include <spng.h>

#include "core/fail.h"
#include "core/tensor_access.h"
#include "data/image/codecs.h"

namespace spool::detail {
namespace {

using PngContext = std::unique_ptr<spng_ctx, void (*)(spng_ctx*)>;

PngContext new_png_context(int flags) {
  PngContext context(spng_ctx_new(flags), spng_ctx_free);
  if (!context) throw std::bad_alloc();
  return context;
}

class PngReader {
 public:
  explicit PngReader(const ImageFile& file) : path_(file.path) {
    // Text and colour profiles are compressed too, and could swell a thousandfold.
    constexpr std::size_t most_beside_pixels = 64 << 20;
    check(spng_set_chunk_limits(context_.get(), most_beside_pixels, most_beside_pixels));
    check(spng_set_png_buffer(context_.get(), file.bytes.data(), file.bytes.size()));
    check(spng_get_ihdr(context_.get(), &header));
    file.check_size(header.height, header.width);
    // libspng does not read the last four bytes.
    if (file.bytes.rfind("IEND\xAE\x42\x60\x82") == std::string::npos) check(SPNG_IO_EOF);
  }

  bool has_transparency() const {
    spng_trns colours = {};
    const int error = spng_get_trns(context_.get(), &colours);
    if (error != SPNG_ECHUNKAVAIL) check(error);
    return error == 0 || header.color_type == SPNG_COLOR_TYPE_GRAYSCALE_ALPHA ||
           header.color_type == SPNG_COLOR_TYPE_TRUECOLOR_ALPHA;
  }

  /// The pixels are u8 [H, bytes in a row].
  StoredImage decode(spng_format format, int flags) const {
    std::size_t size = 0;
    check(spng_decoded_image_size(context_.get(), format, &size));
    StoredImage image{TensorAccess::allocate({header.height, size / header.height}, DType::u8)};
    check(spng_decode_image(context_.get(), TensorAccess::writable(image.pixels), size, format,
                            flags));
    check(spng_decode_chunks(context_.get()));
    if (spng_exif exif = {}; spng_get_exif(context_.get(), &exif) == 0) {
      image.orientation = orientation_in(std::string(exif_mark).append(exif.data, exif.length));
    }
    return image;
  }

  spng_ihdr header = {};

 private:
  void check(int error) const {
    if (error == SPNG_IO_EOF) fail(path_, "is truncated: the PNG ends early");
    if (error != 0) fail(path_, "is a damaged PNG: {}", spng_strerror(error));
  }

  const std::string& path_;
  PngContext context_ = new_png_context(0);
};

}  // namespace

StoredImage decode_png(const ImageFile& file) {
  const PngReader reader(file);
  const bool is_opaque = !reader.has_transparency();
  StoredImage image =
      is_opaque ? reader.decode(SPNG_FMT_RGB8, 0) : reader.decode(SPNG_FMT_RGBA8, SPNG_DECODE_TRNS);
  const Shape shape{reader.header.height, reader.header.width, is_opaque ? 3 : 4};
  image.pixels = TensorAccess::view(image.pixels, shape);
  if (!is_opaque) image.pixels = blend_onto(255, image.pixels);
  return image;
}

StoredImage decode_png_mask(const ImageFile& file) {
  const PngReader reader(file);
  const spng_ihdr& header = reader.header;
  if (header.color_type != SPNG_COLOR_TYPE_INDEXED &&
      header.color_type != SPNG_COLOR_TYPE_GRAYSCALE) {
    fail(file.path, "has several channels, but a mask is grey or has a palette; see load_image");
  }
  StoredImage image = reader.decode(SPNG_FMT_RAW, 0);
  Tensor mask = TensorAccess::allocate({header.height, header.width}, DType::i64);
  auto* out = static_cast<int64_t*>(TensorAccess::writable(mask));
  const int bits = header.bit_depth;
  for (int64_t y = 0; y < header.height; ++y) {
    const uint8_t* row = &image.pixels.values<uint8_t>()[y * image.pixels.dim(1)];
    for (int64_t bit = 0; bit < int64_t{header.width} * bits; bit += bits) {
      const uint8_t* byte = row + bit / 8;
      *out++ =
          bits == 16 ? byte[0] << 8 | byte[1] : *byte >> (8 - bits - bit % 8) & ((1 << bits) - 1);
    }
  }
  image.pixels = std::move(mask);
  return image;
}

std::string encode_png(const std::string& path, const Tensor& image) {
  const auto check = [&](int error) {
    if (error != 0) fail(path, "cannot be written as a PNG: {}", spng_strerror(error));
  };
  const PngContext context = new_png_context(SPNG_CTX_ENCODER);
  spng_ihdr header = {};
  header.height = image.dim(0);
  header.width = image.dim(1);
  header.bit_depth = 8;
  header.color_type = image.dim(2) == 1   ? SPNG_COLOR_TYPE_GRAYSCALE
                      : image.dim(2) == 3 ? SPNG_COLOR_TYPE_TRUECOLOR
                                          : SPNG_COLOR_TYPE_TRUECOLOR_ALPHA;
  check(spng_set_option(context.get(), SPNG_ENCODE_TO_BUFFER, 1));
  check(spng_set_ihdr(context.get(), &header));
  check(spng_encode_image(context.get(), image.values<uint8_t>().data(), image.numel(),
                          SPNG_FMT_PNG, SPNG_ENCODE_FINALIZE));
  std::size_t size = 0;
  int error = 0;
  const std::unique_ptr<void, void (*)(void*)> bytes(
      spng_get_png_buffer(context.get(), &size, &error), std::free);
  check(error);
  return {static_cast<const char*>(bytes.get()), size};
}

}  // namespace spool::detail
