#include <csetjmp>
#include <cstdio>
// libjpeg's headers need those above.
#include <jerror.h>
#include <jpeglib.h>

#include "core/fail.h"
#include "core/function_ref.h"
#include "core/tensor_access.h"
#include "data/image/codecs.h"

namespace spool::detail {
namespace {

constexpr std::string_view truncated_jpeg = "is truncated: the JPEG ends early";

/// One of libjpeg's structs, with its errors turned into exceptions.
template <class Codec>
class JpegCodec : public Codec {
 public:
  JpegCodec(const std::string& path, const char* failure)
      : Codec{}, path_(path), failure_(failure) {
    this->err = jpeg_std_error(&errors_);
    this->client_data = this;
    errors_.error_exit = give_up;
    errors_.emit_message = [](j_common_ptr codec, int level) {
      if (level < 0 && !is_harmless(codec->err->msg_code)) give_up(codec);
    };
  }
  JpegCodec(const JpegCodec&) = delete;
  JpegCodec& operator=(const JpegCodec&) = delete;
  ~JpegCodec() { jpeg_destroy(common()); }

  /// An error jumps out of `calls`, so nothing in there may have a destructor.
  void run(FunctionRef<void()> calls) {
    if (setjmp(escape_) == 0) return calls();
    if (errors_.msg_code == JWRN_JPEG_EOF) fail(path_, "{}", truncated_jpeg);
    std::array<char, JMSG_LENGTH_MAX> message = {};
    errors_.format_message(common(), message.data());
    fail(path_, "{}: {}", failure_, message.data());
  }

  [[noreturn]] static void give_up(j_common_ptr codec) {
    std::longjmp(static_cast<JpegCodec*>(codec->client_data)->escape_, 1);
  }

 private:
  /// Cameras write these. After any other warning, libjpeg would make pixels up.
  static bool is_harmless(int warning) {
    return warning == JWRN_EXTRANEOUS_DATA || warning == JWRN_JFIF_MAJOR ||
           warning == JWRN_ADOBE_XFORM || warning == JWRN_NOT_SEQUENTIAL;
  }

  j_common_ptr common() { return reinterpret_cast<j_common_ptr>(static_cast<Codec*>(this)); }

  const std::string& path_;
  const char* failure_;
  jpeg_error_mgr errors_ = {};
  std::jmp_buf escape_ = {};
};

using JpegReader = JpegCodec<jpeg_decompress_struct>;

/// Each scan costs a pass over the image, and an editor writes about ten.
void refuse_endless_scans(j_common_ptr codec) {
  if (reinterpret_cast<j_decompress_ptr>(codec)->input_scan_number <= 100) return;
  codec->err->msg_code = JERR_BAD_SCAN_SCRIPT;
  codec->err->msg_parm.i[0] = 101;
  JpegReader::give_up(codec);
}

int64_t orientation_of(const JpegReader& reader) {
  for (const auto* marker = reader.marker_list; marker; marker = marker->next) {
    const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (data.starts_with(exif_mark)) return orientation_in(data);
  }
  return 1;
}

}  // namespace

StoredImage decode_jpeg(const ImageFile& file, const PickPart& pick) {
  jpeg_progress_mgr progress = {};
  progress.progress_monitor = refuse_endless_scans;
  JpegReader reader(file.path, "is a damaged or unusual JPEG");
  reader.run([&] {
    jpeg_create_decompress(&reader);
    reader.progress = &progress;
    jpeg_mem_src(&reader, reinterpret_cast<const uint8_t*>(file.bytes.data()), file.bytes.size());
    jpeg_save_markers(&reader, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&reader, TRUE);
  });
  file.check_size(reader.image_height, reader.image_width);

  const bool has_inks = reader.out_color_space == JCS_CMYK;
  if (!has_inks) reader.out_color_space = JCS_RGB;
  const Shape shape{reader.image_height, reader.image_width, has_inks ? 4 : 3};
  StoredImage image{TensorAccess::allocate(shape, DType::u8), orientation_of(reader)};
  const Box whole{0, 0, shape[0], shape[1]};
  if (pick && image.orientation == 1 && !has_inks) image.part = pick(whole);
  const Box part = image.part.value_or(whole);
  auto* const pixels = static_cast<uint8_t*>(TensorAccess::writable(image.pixels));
  reader.run([&] {
    jpeg_start_decompress(&reader);
    // Colours are stored at a lower resolution, so a pixel's depend on its neighbours.
    constexpr int64_t reach = 4;
    JDIMENSION left = std::max<int64_t>(part.left - reach, 0);
    JDIMENSION width = std::min(part.left + part.width + reach, whole.width) - left;
    jpeg_crop_scanline(&reader, &left, &width);
    jpeg_skip_scanlines(&reader, part.top);
    for (int64_t y = part.top; y < part.top + part.height; ++y) {
      uint8_t* row = pixels + (y * whole.width + left) * shape[2];
      jpeg_read_scanlines(&reader, &row, 1);
    }
    if (!image.part) jpeg_finish_decompress(&reader);
  });
  constexpr std::string_view end_marker = "\xFF\xD9";
  const std::size_t read = file.bytes.size() - reader.src->bytes_in_buffer;
  if (image.part && file.bytes.find(end_marker, read - end_marker.size()) == std::string::npos) {
    fail(file.path, "{}", truncated_jpeg);
  }
  // Files hold the inks inverted, as Photoshop writes them, so full black ink is a weight of 0.
  if (has_inks) image.pixels = blend_onto(0, image.pixels);
  return image;
}

std::string encode_jpeg(const std::string& path, const Tensor& image, int quality) {
  // libjpeg's own destination in memory leaks after an error, and a stream does not.
  char* bytes = nullptr;
  std::size_t size = 0;
  const auto close = [&](std::FILE* stream) {
    std::fclose(stream);
    std::free(bytes);
  };
  const std::unique_ptr<std::FILE, decltype(close)> stream(open_memstream(&bytes, &size), close);
  if (!stream) throw std::bad_alloc();

  const Shape& shape = image.shape();
  auto* row = const_cast<uint8_t*>(image.values<uint8_t>().data());
  JpegCodec<jpeg_compress_struct> writer(path, "cannot be written as a JPEG");
  writer.run([&] {
    jpeg_create_compress(&writer);
    jpeg_stdio_dest(&writer, stream.get());
    writer.image_height = shape[0];
    writer.image_width = shape[1];
    writer.input_components = static_cast<int>(shape[2]);
    writer.in_color_space = shape[2] == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(&writer);
    jpeg_set_quality(&writer, quality, TRUE);
    jpeg_start_compress(&writer, TRUE);
    for (int64_t y = 0; y < shape[0]; ++y, row += shape[1] * shape[2]) {
      jpeg_write_scanlines(&writer, &row, 1);
    }
    jpeg_finish_compress(&writer);
  });
  return {bytes, size};
}

}  // namespace spool::detail
