#pragma once

#include <csv.h>
#include <spool/table.h>

#include <exception>
#include <span>

#include "core/function_ref.h"

namespace spool::detail {

/// A fault in a row. Rows are counted from the tokenizer's first, which is 1.
struct RowFault {
  int64_t row;
  std::string problem;  ///< It follows "row 7".
};

/// Cuts text into rows of cells, without their quotes and outer spaces.
class Tokenizer {
 public:
  using Cells = std::span<const std::string_view>;
  using Visit = FunctionRef<void(int64_t row, Cells cells)>;
  /// May deal with a line that is a whole row, and then returns true.
  using Shortcut = FunctionRef<bool(std::string_view line)>;

  Tokenizer(char separator, bool has_quotes, int64_t lines_to_skip);
  Tokenizer(const Tokenizer&) = delete;
  Tokenizer& operator=(const Tokenizer&) = delete;
  ~Tokenizer() { csv_free(&parser_); }

  /// Visits the rows that `text` completes, but for blank ones other than "". Empty text is the
  /// file's end. Throws a RowFault, or what `visit` does.
  void feed(std::string_view text, Visit visit, std::optional<Shortcut> shortcut = {});

  int64_t rows() const { return rows_; }
  /// Whether a new tokenizer could go on from here.
  bool is_between_rows() const { return row_bytes_ == 0; }

 private:
  static void end_cell(void* text, std::size_t size, void* self) noexcept;
  static void end_row(int line_end, void* self) noexcept;
  void visit_parsed_row();
  void visit_row(bool even_if_blank);
  void split(std::string_view line);
  void parse(std::string_view text);

  csv_parser parser_ = {};
  char separator_;
  bool has_quotes_;
  int64_t lines_to_skip_;
  int64_t rows_ = 0;
  int64_t row_bytes_ = 0;  ///< Of the row that libcsv is in.
  std::string row_text_;
  std::vector<std::size_t> cell_ends_;
  std::vector<std::size_t> separators_;
  std::vector<std::string_view> cells_;
  std::optional<Visit> visit_;
  std::exception_ptr error_;  ///< An exception may not pass through libcsv.
};

}  // namespace spool::detail
