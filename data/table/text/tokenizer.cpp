#include "data/table/text/tokenizer.h"

#include <algorithm>
#include <utility>

namespace spool::detail {
namespace {

constexpr unsigned char strict_parsing = CSV_STRICT | CSV_STRICT_FINI;
constexpr int64_t most_row_bytes = 16 << 20;

std::string_view without_spaces(std::string_view text) {
  for (std::size_t before = 0; std::exchange(before, text.size()) != text.size();) {
    for (const std::string_view space : {" ", "\t", "\r", "\n", "\u00A0", "\u3000"}) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

inline std::string_view trimmed(std::string_view text) {
  const auto is_plain = [](char c) { return c > ' ' && c < 0x7F; };
  return text.empty() || (is_plain(text.front()) && is_plain(text.back())) ? text
                                                                           : without_spaces(text);
}

}  // namespace

Tokenizer::Tokenizer(char separator, bool has_quotes, int64_t lines_to_skip)
    : separator_(separator), has_quotes_(has_quotes), lines_to_skip_(lines_to_skip) {
  csv_init(&parser_, strict_parsing);
  csv_set_delim(&parser_, separator);
  csv_set_blk_size(&parser_, 64 << 10);
  if (!has_quotes) csv_set_quote(&parser_, 0xFF);  // UTF-8 has no such byte.
}

void Tokenizer::end_cell(void* text, std::size_t size, void* self) noexcept {
  auto& tokenizer = *static_cast<Tokenizer*>(self);
  if (tokenizer.error_) return;
  try {
    tokenizer.row_text_ += trimmed({static_cast<const char*>(text), size});
    tokenizer.cell_ends_.push_back(tokenizer.row_text_.size());
  } catch (...) {
    tokenizer.error_ = std::current_exception();
  }
}

void Tokenizer::end_row(int /*line_end*/, void* self) noexcept {
  auto& tokenizer = *static_cast<Tokenizer*>(self);
  if (tokenizer.error_) return;
  try {
    tokenizer.visit_parsed_row();
  } catch (...) {
    tokenizer.error_ = std::current_exception();
  }
}

void Tokenizer::visit_parsed_row() {
  cells_.clear();
  for (std::size_t start = 0; const std::size_t end : cell_ends_) {
    cells_.emplace_back(row_text_.data() + start, end - start);
    start = end;
  }
  visit_row(cells_.size() == 1);
  row_text_.clear();
  cell_ends_.clear();
}

void Tokenizer::visit_row(bool even_if_blank) {
  ++rows_;
  row_bytes_ = 0;
  const bool is_blank = !even_if_blank && std::ranges::all_of(cells_, &std::string_view::empty);
  if (visit_ && !is_blank) (*visit_)(rows_, cells_);
}

void Tokenizer::split(std::string_view line) {
  if (separators_.size() <= line.size()) separators_.resize(line.size() + 1);
  // Without a branch, since nothing predicts where a cell ends.
  std::size_t* const ends = separators_.data();
  const char separator = separator_;
  std::size_t count = 0;
#pragma GCC unroll 8
  for (std::size_t i = 0; i < line.size(); ++i) {
    ends[count] = i;
    count += line[i] == separator;
  }
  ends[count++] = line.size();
  cells_.resize(count);
  for (std::size_t i = 0, start = 0; i < count; start = ends[i++] + 1) {
    cells_[i] = trimmed({line.data() + start, ends[i] - start});
  }
  visit_row(false);
}

void Tokenizer::parse(std::string_view text) {
  while (!text.empty()) {
    text.remove_prefix(csv_parse(&parser_, text.data(), text.size(), end_cell, end_row, this));
    if (error_) std::rethrow_exception(error_);
    if (text.empty()) return;
    if (csv_error(&parser_) != CSV_EPARSE) throw std::bad_alloc();
    if (parser_.quoted) {
      throw RowFault{rows_ + 1,
                     " has a cell that goes on after its closing quote. Is a quote missing? Double "
                     "those inside a cell, or set quotes to false"};
    }
    // In a cell that did not begin with one, as in 5" disk, a quote is a letter.
    csv_set_opts(&parser_, 0);
    text.remove_prefix(csv_parse(&parser_, text.data(), 1, end_cell, end_row, this));
    csv_set_opts(&parser_, strict_parsing);
  }
}

void Tokenizer::feed(std::string_view text, Visit visit, std::optional<Shortcut> shortcut) {
  visit_ = visit;
  if (text.empty()) {
    if (csv_fini(&parser_, end_cell, end_row, this) != 0) {
      throw RowFault{rows_ + 1,
                     " opens a quote that is never closed; close it, or set quotes to false"};
    }
    if (error_) std::rethrow_exception(error_);
    return;
  }
  // Each of these is searched for again only once it has been passed.
  std::size_t line_feed = text.find('\n');
  std::size_t carriage_return = text.find('\r');
  std::size_t quote = has_quotes_ ? text.find('"') : text.npos;
  for (std::size_t start = 0; start < text.size();) {
    if (line_feed < start) line_feed = text.find('\n', start);
    if (carriage_return < start) carriage_return = text.find('\r', start);
    if (quote < start) quote = text.find('"', start);
    const std::size_t end = std::min(line_feed, carriage_return);
    const std::size_t next = end == text.npos ? text.size() : end + 1 + (end + 1 == line_feed);
    const std::string_view line = text.substr(start, end - start);
    const bool is_whole_line = row_bytes_ == 0 && end != text.npos;
    if (rows_ < lines_to_skip_) {
      rows_ += end != text.npos;
    } else if (is_whole_line && shortcut && (*shortcut)(line)) {
      ++rows_;
    } else if (is_whole_line && end < quote) {
      split(line);  // libcsv would take several times as long.
    } else {
      row_bytes_ += static_cast<int64_t>(next - start);
      parse(text.substr(start, next - start));
    }
    start = next;
  }
  if (row_bytes_ > most_row_bytes) {
    throw RowFault{rows_ + 1, " is longer than the limit of 16 MiB. Is a quote left open?"};
  }
}

}  // namespace spool::detail
