#include "data/table/text/text_source.h"

#include "data/names.h"
#include "io/file_kind.h"

namespace spool::detail {
namespace {

#ifndef SPOOL_CSV_PIECE_BYTES
#define SPOOL_CSV_PIECE_BYTES (256 << 10)
#endif

/// Small enough for a core's cache, and large enough to be worth a task.
constexpr int64_t piece_bytes = SPOOL_CSV_PIECE_BYTES;

}  // namespace

TextSource::TextSource(InputFile& file, const std::string& encoding)
    : file_(file), encoding_(encoding), unread_(file.size()) {
  const std::string head = file.head(16);
  if (starts_like_zip(head) || head.starts_with("\xD0\xCF\x11\xE0")) {
    fail(file.name(), "is a workbook or an archive, and not text; save the sheet as CSV");
  }
  if (head.empty() || head.starts_with(gzip_magic)) refuse_other_format(file, "a CSV file");
  if (caseless(encoding) != "utf-8") {
    const iconv_t converter = iconv_open("UTF-8", encoding.c_str());
    if (encoding.empty() || reinterpret_cast<intptr_t>(converter) == -1) {
      fail(file.name(), "the encoding {} is unknown; `iconv -l` lists them", in_quotes(encoding));
    }
    converter_.reset(converter);
  }
  read_more();
  if (text_.substr(0, 16).find('\0') != std::string::npos) {
    fail(file.name(), "is not {}: it has NUL bytes, as UTF-16 does; {}", encoding, encoding_advice);
  }
  while (text_.starts_with("\uFEFF")) text_.erase(0, 3);
}

void TextSource::read_more() {
  const int64_t count = std::min(unread_, piece_bytes);
  std::string& bytes = converter_ ? undecoded_ : text_;
  bytes.resize(bytes.size() + count);
  file_.read(bytes.data() + bytes.size() - count, count, "the text");
  unread_ -= count;
  if (converter_) convert_undecoded();
}

void TextSource::convert_undecoded() {
  char* in = undecoded_.data();
  std::size_t in_left = undecoded_.size();
  std::size_t out_left = 12 * in_left + 16;  // One byte of TSCII gives four letters.
  text_.resize(text_.size() + out_left);
  char* out = text_.data() + text_.size() - out_left;
  const bool has_stopped = iconv(converter_.get(), &in, &in_left, &out, &out_left) == SIZE_MAX;
  // A letter may go on in the next bytes.
  if (has_stopped && (errno != EINVAL || unread_ == 0)) {
    fail(file_.name(), "is not {} at byte {}; give its true encoding", encoding_,
         file_.size() - unread_ - in_left);
  }
  if (unread_ == 0) iconv(converter_.get(), nullptr, nullptr, &out, &out_left);
  text_.resize(text_.size() - out_left);
  undecoded_.erase(0, undecoded_.size() - in_left);
}

std::string TextSource::next_piece() {
  while (unread_ > 0 && std::ssize(text_) < piece_bytes / 2) read_more();
  // The last byte could be the first of "\r\n".
  const std::size_t line_end = text_.find_last_of("\r\n", text_.size() - 1 - text_.ends_with('\r'));
  if (unread_ == 0 || line_end == std::string::npos) return std::exchange(text_, {});
  std::string piece = std::exchange(text_, text_.substr(line_end + 1));
  piece.resize(line_end + 1);
  return piece;
}

}  // namespace spool::detail
