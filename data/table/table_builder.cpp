#include "data/table/table_builder.h"

#include <spool/arrange.h>

#include <algorithm>
#include <cmath>

#include "data/names.h"

namespace spool::detail {

TableBuilder::TableBuilder(const std::string& path, const CsvPlan& plan,
                           std::optional<std::string> comma_sign)
    : path_(path),
      plan_(plan),
      is_decimal_sure_(plan.options.decimal || comma_sign),
      comma_sign_(std::move(comma_sign)) {
  for (std::size_t i = 0; i < plan.columns.size(); ++i) {
    const CsvPlan::Column& column = plan.columns[i];
    is_kept_.push_back(column.is_category || !plan.layout.is_optional[column.cell]);
    if (column.is_category) numbers_of_labels_[i] = {};
    if (!column.given_labels) continue;
    for (int64_t code = 0; const std::string& label : *column.given_labels) {
      if (numbers_of_labels_[i].emplace(key_of(label, column), code++).second) continue;
      fail(path, "the codes of {} have {} twice", in_quotes(plan.layout.names[column.cell]),
           in_quotes(label));
    }
  }
}

std::string TableBuilder::key_of(const std::string& label, const CsvPlan::Column& column) const {
  return column.given_labels && plan_.options.merge_similar_labels == true ? loosely_spelt(label)
                                                                           : composed(label);
}

std::string TableBuilder::place_of(const CellNote& note) const {
  return fmt::format("row {}{}", file_rows_ + note.row, note.description);
}

bool TableBuilder::add(Piece& piece) {
  const int64_t wanted = plan_.options.max_rows.value_or(INT64_MAX) - rows_;
  const int64_t rows = std::min(piece.rows, wanted);
  is_decimal_sure_ |= piece.sure_number && piece.sure_number->rows_before < rows;
  if (const auto& note = piece.doubtful_number; !doubt_ && note && note->rows_before < rows) {
    doubt_ = place_of(*note);
  }
  for (std::size_t i = 0; i < is_kept_.size(); ++i) {
    if (!is_kept_[i]) is_kept_[i] = piece.first_filled[plan_.columns[i].cell] < rows;
  }
  for (const auto& [column, numbers] : numbers_of_labels_) renumber_labels(piece, column, rows);
  values_->reserve((rows_ + rows) * plan_.columns.size());
  std::copy_n(piece.values.begin(), rows * plan_.columns.size(), row_at(rows_));
  rows_ += rows;
  if (rows == wanted) return false;
  if (piece.fault) {
    weigh_fault(piece, *piece.fault);
    return false;
  }
  if (rows > 0) {
    last_row_ = file_rows_ + piece.last_row;
    last_label_ = std::move(piece.last_label);
  }
  file_rows_ += piece.file_rows();
  return true;
}

void TableBuilder::weigh_fault(const Piece& piece, const RowFault& fault) {
  if (piece.foreign_number && comma_sign_) {
    fail(path_,
         "{} has a decimal comma, but {} has not; give decimal, and mend or ignore the others",
         *comma_sign_, place_of(*piece.foreign_number));
  }
  if (piece.foreign_number && !plan_.options.decimal) {
    comma_sign_ = place_of(*piece.foreign_number);
    return;
  }
  fail(path_, "row {}{}{}", file_rows_ + fault.row, fault.problem,
       rows_ == 0 ? "" : fmt::format(". To stop above this row, set max_rows to {}", rows_));
}

void TableBuilder::renumber_labels(Piece& piece, std::size_t column, int64_t rows) {
  std::map<std::string, int64_t>& numbers = numbers_of_labels_[column];
  const std::vector<std::string>* given = plan_.columns[column].given_labels;
  const auto number_of = [&](const std::string& text, int64_t row) -> double {
    std::string label = key_of(text, plan_.columns[column]);
    if (!given)
      return static_cast<double>(
          numbers.try_emplace(std::move(label), numbers.size()).first->second);
    if (numbers.contains(label)) return static_cast<double>(numbers[label]);
    if (plan_.options.unknown_as_missing) return NAN;
    fail(path_, "{} is none of the codes' labels, {}; mend it, or set unknown_as_missing",
         place_of({row, 0, describe_cell(plan_, column, text)}), list_in_quotes(*given));
  };
  std::vector<double> renumbered;
  for (int64_t row = 0; row < rows; ++row) {
    double& value = piece.values[row * plan_.columns.size() + column];
    if (std::isnan(value)) continue;
    const auto place = static_cast<std::size_t>(value);
    if (place == renumbered.size()) {
      const auto [text, first_row] = piece.labels[column].with_first_rows[place];
      renumbered.push_back(number_of(*text, first_row));
    }
    value = renumbered[place];
  }
}

void TableBuilder::refuse_totals() const {
  const std::string label = caseless(last_label_);
  const auto starts_label = [&](std::string_view word) { return label.starts_with(word); };
  constexpr std::array words = {"tota", "grand total", "sum",  "som", "gesamt",
                                "итог", "合计",        "合計", "합계"};
  if (plan_.options.max_rows || rows_ < 3 || std::ranges::none_of(words, starts_label)) return;
  for (std::size_t i = 0; i < plan_.columns.size(); ++i) {
    double total = 0;
    for (int64_t row = 0; row < rows_ - 1; ++row) {
      if (const double value = row_at(row)[i]; !std::isnan(value)) total += value;
    }
    const bool is_total = std::abs(row_at(rows_ - 1)[i] - total) < 1e-3 * std::abs(total);
    if (plan_.columns[i].is_category || !is_total) continue;
    fail(path_,
         "row {}, {}, looks like a row of totals; set max_rows to {} to leave it out, or to {} to "
         "keep it",
         last_row_, in_quotes(last_label_), rows_ - 1, rows_);
  }
}

std::vector<std::string> TableBuilder::sort_labels(std::size_t column) {
  if (plan_.columns[column].given_labels) return *plan_.columns[column].given_labels;
  std::vector<std::string> labels;
  std::vector<double> codes(numbers_of_labels_[column].size());
  const std::optional<bool> merges = plan_.options.merge_similar_labels;
  std::map<std::string, std::size_t> similar;
  for (const auto& [label, number] : numbers_of_labels_[column]) {
    const std::size_t code =
        merges == false ? labels.size()
                        : similar.emplace(loosely_spelt(label), labels.size()).first->second;
    codes[number] = static_cast<double>(code);
    if (code == labels.size()) {
      labels.push_back(label);
    } else if (!merges.has_value()) {
      fail(path_,
           "the labels {} of column {} could be one; set merge_similar_labels to true or false",
           list_in_quotes({labels[code], label}),
           in_quotes(plan_.layout.names[plan_.columns[column].cell]));
    }
  }
  for (int64_t row = 0; row < rows_; ++row) {
    double& value = row_at(row)[column];
    if (!std::isnan(value)) value = codes[static_cast<std::size_t>(value)];
  }
  return labels;
}

Table TableBuilder::finish() {
  if (rows_ == 0)
    fail(path_, "has a header, in row {}, but no rows of data", plan_.layout.first_row);
  if (doubt_ && !is_decimal_sure_) {
    fail(path_,
         "{} could have a decimal mark or one between thousands, and no other cell tells; set "
         "decimal to '.' or ','",
         *doubt_);
  }
  refuse_totals();
  std::vector<int64_t> kept;
  std::vector<std::string> names;
  CategoryCodes codes;
  for (std::size_t i = 0; i < plan_.columns.size(); ++i) {
    if (!is_kept_[i]) continue;
    kept.push_back(static_cast<int64_t>(i));
    names.push_back(plan_.layout.names[plan_.columns[i].cell]);
    if (plan_.columns[i].is_category) codes[names.back()] = sort_labels(i);
  }
  Tensor values = GrowingValues::finish(values_, {rows_, plan_.columns.size()});
  if (kept.size() < plan_.columns.size()) values = take(values, tensor(kept), 1);
  return {std::move(names), values, std::move(codes)};
}

}  // namespace spool::detail
