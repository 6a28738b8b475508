#pragma once

#include "data/table/growing_values.h"
#include "data/table/piece.h"

namespace spool::detail {

/// Joins a file's pieces, in order, and throws for what is wrong with them or with the whole.
class TableBuilder {
 public:
  /// `comma_sign` is what an earlier attempt's `sign_of_decimal_comma` gave.
  TableBuilder(const std::string& path, const CsvPlan& plan,
               std::optional<std::string> comma_sign = {});

  /// Returns false if it wants no more.
  bool add(Piece& piece);
  /// A cell that shows the plan's decimal point to be a wrong guess.
  const std::optional<std::string>& sign_of_decimal_comma() const { return comma_sign_; }
  Table finish();

 private:
  /// Throws, unless it is the first sign of a decimal comma.
  void weigh_fault(const Piece& piece, const RowFault& fault);
  void renumber_labels(Piece& piece, std::size_t column, int64_t rows);
  double* row_at(int64_t row) const { return values_->data() + row * plan_.columns.size(); }
  /// Gives the labels of a categorical column, and leaves their codes in `values_`.
  std::vector<std::string> sort_labels(std::size_t column);
  void refuse_totals() const;
  std::string key_of(const std::string& label, const CsvPlan::Column& column) const;
  std::string place_of(const CellNote& note) const;

  const std::string& path_;
  const CsvPlan& plan_;
  int64_t rows_ = 0;
  int64_t file_rows_ = 0;
  std::shared_ptr<GrowingValues> values_ = std::make_shared<GrowingValues>();
  std::vector<bool> is_kept_;
  /// For each categorical column. Labels are numbered as they come, unless codes were given.
  std::map<std::size_t, std::map<std::string, int64_t>> numbers_of_labels_;
  bool is_decimal_sure_;
  std::optional<std::string> doubt_;
  std::optional<std::string> comma_sign_;
  int64_t last_row_ = 0;
  std::string last_label_;
};

}  // namespace spool::detail
