#pragma once

#include <unordered_map>

#include "data/table/layout.h"
#include "data/table/text/tokenizer.h"

namespace spool::detail {

/// What to read from each row of a file.
struct CsvPlan {
  struct Column {
    int64_t cell;  ///< Its place in a row.
    bool is_category = false;
    const std::vector<std::string>* given_labels = nullptr;
    bool takes_any_number = false;  ///< No number stands for a label or a missing value.
  };

  const CsvOptions& options;
  CsvLayout layout;
  std::vector<Column> columns = {};
  char decimal = '.';
  /// Every cell is read, in its own order, and takes any number.
  bool is_all_numbers = false;
};

/// A cell that an error may have to name.
struct CellNote {
  int64_t row = 0;
  int64_t rows_before = 0;       ///< Of data.
  std::string description = {};  ///< It follows "row 7".
};

/// As ", column 2 ('area'): 'text'", for the plan's `column`.
std::string describe_cell(const CsvPlan& plan, std::size_t column, std::string_view text);

/// The values of some consecutive rows, which one thread parses without knowing where they are.
class Piece {
 public:
  struct Labels {
    std::unordered_map<std::string, int64_t> places;
    std::vector<std::pair<const std::string*, int64_t>> with_first_rows;
  };

  Piece(const CsvPlan& plan, bool is_first);

  /// Empty text is the file's end. A fault is kept, and ends the piece.
  void feed(std::string_view text);
  /// Whether the next piece could be parsed on its own.
  bool is_whole() const;
  int64_t file_rows() const { return tokenizer_.rows(); }

  int64_t rows = 0;
  /// A category's value is its label's place in the column's `labels`.
  std::vector<double> values;
  std::map<std::size_t, Labels> labels;
  /// For each optional cell of a row, how many rows of data come before one has it filled.
  std::map<int64_t, int64_t> first_filled;
  std::optional<RowFault> fault;
  /// The first number that only the plan's decimal mark can read, that the other would read
  /// differently, and that only the other can read. The last of these ends the piece.
  std::optional<CellNote> sure_number;
  std::optional<CellNote> doubtful_number;
  std::optional<CellNote> foreign_number;
  /// The last row, and its first cell that is not empty.
  int64_t last_row = 0;
  std::string last_label;

 private:
  bool add_plain_numbers(std::string_view line);
  void add_row(int64_t row, Tokenizer::Cells cells);
  double label_value(std::size_t column, std::string_view text);
  double number_value(std::size_t column, std::string_view text);
  double cell_value(std::size_t column, std::string_view text);
  CellNote note(std::size_t column, std::string_view text) const;

  const CsvPlan& plan_;
  Tokenizer tokenizer_;
  int64_t rows_above_data_;
  int64_t row_ = 0;
  bool is_all_ascii_ = true;
};

}  // namespace spool::detail
