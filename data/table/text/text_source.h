#pragma once

#include <iconv.h>

#include <algorithm>
#include <memory>

#include "io/disk/input.h"
#include "io/text.h"

namespace spool::detail {

/// A file's text from its start, without a byte-order mark. UTF-8 is passed on unchecked, so that
/// its reader can say where a fault is.
class TextSource {
 public:
  TextSource(InputFile& file, const std::string& encoding);

  /// Some whole lines, or a part of a very long one. Empty at the end.
  std::string next_piece();

 private:
  void read_more();
  void convert_undecoded();

  InputFile& file_;
  const std::string& encoding_;
  int64_t unread_;
  std::unique_ptr<void, int (*)(iconv_t)> converter_{nullptr, iconv_close};
  std::string undecoded_;
  std::string text_;
};

/// How an error about text that is not UTF-8 ends.
inline constexpr std::string_view encoding_advice =
    "save the file as UTF-8, or give its encoding, such as \"windows-1252\" or \"UTF-16\"";

/// What follows "row 7" if one of that row's cells is not UTF-8.
template <class Cells>
std::optional<std::string> encoding_problem(const Cells& cells) {
  const auto cell = std::ranges::find_if_not(cells, is_utf8);
  if (cell == cells.end()) return {};
  return fmt::format(" is not UTF-8: it has {}; {}", in_quotes(as_utf8(*cell)), encoding_advice);
}

}  // namespace spool::detail
