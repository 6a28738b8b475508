#include "data/table/piece.h"

#include <algorithm>
#include <cmath>

#include "data/table/text/numbers.h"
#include "data/table/text/text_source.h"

namespace spool::detail {
namespace {

bool is_ascii(std::string_view text) {
  uint8_t bits = 0;
  for (const char byte : text) bits |= byte;
  return bits < 0x80;
}

bool has_mark(std::string_view text) {
  return std::ranges::any_of(text, [](char c) { return c == '.' || c == ','; });
}

}  // namespace

Piece::Piece(const CsvPlan& plan, bool is_first)
    : plan_(plan),
      tokenizer_(plan.layout.separator, plan.options.quotes, is_first ? plan.options.skip_rows : 0),
      rows_above_data_(is_first ? plan.layout.first_row - !plan.layout.has_header : 0) {
  for (const CsvPlan::Column& column : plan.columns) {
    if (plan.layout.is_optional[column.cell]) first_filled[column.cell] = INT64_MAX;
  }
}

bool Piece::is_whole() const {
  return fault || (tokenizer_.is_between_rows() && tokenizer_.rows() >= rows_above_data_);
}

void Piece::feed(std::string_view text) try {
  if (fault) return;
  if (values.empty()) values.reserve(text.size() / 4);
  is_all_ascii_ = is_all_ascii_ && is_ascii(text);
  const auto visit = [&](int64_t row, Tokenizer::Cells cells) {
    // Only in a table of one column is "" a row.
    if (cells.size() == 1 && cells[0].empty() && plan_.layout.names.size() > 1) return;
    if (row > rows_above_data_) add_row(row, cells);
  };
  const bool may_cut_short = plan_.is_all_numbers && plan_.layout.separator != plan_.decimal;
  const auto shortcut = [&](std::string_view line) {
    return may_cut_short && rows > 0 && (sure_number || line.find(plan_.decimal) == line.npos) &&
           add_plain_numbers(line);
  };
  tokenizer_.feed(text, visit, shortcut);
} catch (const RowFault& found) {
  fault = found;
}

/// Each number shows where its cell ends, which saves cutting the line up first.
[[gnu::flatten]] bool Piece::add_plain_numbers(std::string_view line) {
  const std::size_t first = values.size();
  values.resize(first + plan_.columns.size());
  for (double& value : std::span(values).subspan(first)) {
    const std::size_t quotes = line.starts_with('"') && plan_.options.quotes ? 1 : 0;
    std::size_t length = read_plain(line.substr(quotes), plan_.decimal, value);
    if (length == 0 || !(std::abs(value) < 0x1p53)) break;
    if (quotes > 0 && !line.substr(1 + length).starts_with('"')) break;
    length += 2 * quotes;
    if (length == line.size() && &value == &values.back()) {
      ++rows;
      last_label.clear();
      return true;
    }
    if (length == line.size() || line[length] != plan_.layout.separator) break;
    line.remove_prefix(length + 1);
  }
  values.resize(first);
  return false;
}

void Piece::add_row(int64_t row, Tokenizer::Cells cells) {
  const CsvLayout& layout = plan_.layout;
  row_ = row;
  if (const auto problem = is_all_ascii_ ? std::nullopt : encoding_problem(cells)) {
    throw RowFault{row, *problem};
  }
  if (cells.size() != layout.names.size()) {
    throw RowFault{
        row, fmt::format(" is ragged: it has {} cells, but row {} has {}. Mend it; or if that one "
                         "is a title, give skip_rows; "
                         "or if {:?} is not the separator, give {}",
                         cells.size(), layout.first_row, layout.names.size(), layout.separator,
                         layout.names.size() == 1 ? "that, or decimal" : "that")};
  }
  values.resize(values.size() + plan_.columns.size());
  double* const row_values = &values[values.size() - plan_.columns.size()];
  for (std::size_t i = 0; const CsvPlan::Column& column : plan_.columns) {
    const std::string_view text = cells[column.cell];
    double& value = row_values[i];
    const bool needs_no_more = column.takes_any_number && parse_plain(text, plan_.decimal, value) &&
                               std::abs(value) < 0x1p53 && (sure_number || !has_mark(text));
    if (!needs_no_more) value = cell_value(i, text);
    ++i;
  }
  for (auto& [cell, rows_before] : first_filled) {
    if (!cells[cell].empty()) rows_before = std::min(rows_before, rows);
  }
  ++rows;
  last_row = row;
  last_label = *std::ranges::find_if_not(cells.first(cells.size() - 1), &std::string_view::empty);
}

double Piece::cell_value(std::size_t column, std::string_view text) {
  if (text.empty() || std::ranges::count(plan_.options.missing, text) > 0) return NAN;
  return plan_.columns[column].is_category ? label_value(column, text) : number_value(column, text);
}

CellNote Piece::note(std::size_t column, std::string_view text) const {
  return {row_, rows, describe_cell(plan_, column, text)};
}

double Piece::label_value(std::size_t column, std::string_view text) {
  auto& [places, with_first_rows] = labels[column];
  const auto [entry, is_new] = places.try_emplace(std::string(text), places.size());
  if (is_new) with_first_rows.emplace_back(&entry->first, row_);
  return static_cast<double>(entry->second);
}

double Piece::number_value(std::size_t column, std::string_view text) {
  const auto refusal = [&](std::string_view problem) {
    return RowFault{row_, fmt::format("{} {}", describe_cell(plan_, column, text), problem)};
  };
  const std::optional<double> value = parse_number(text, plan_.decimal);
  if (!value && parse_number(text, other_mark(plan_.decimal))) {
    foreign_number = note(column, text);
    throw refusal(fmt::format("is not a number with '{}' as the decimal mark", plan_.decimal));
  }
  if (!value) {
    throw refusal(fmt::format(
        "is not a number. Mend it, list it in missing, or name the column in categories or "
        "ignore{}{}",
        rows == 0 ? "; if this row is still above the data, give skip_rows and header" : "",
        plan_.layout.names.size() == 1 ? "; if it is several cells, give the separator" : ""));
  }
  if (loses_digits(text, *value)) {
    throw refusal("has more digits than f64 can hold; name the column in categories or ignore");
  }
  if (!sure_number && has_mark(text)) {
    // Where commas separate the cells, 1.234 has a decimal point unless another cell says
    // otherwise.
    const bool is_usual = plan_.layout.separator == ',' && text.find(',') == std::string_view::npos;
    if (!parse_number(text, other_mark(plan_.decimal))) {
      sure_number = note(column, text);
    } else if (!is_usual && !doubtful_number) {
      doubtful_number = note(column, text);
    }
  }
  return *value;
}

std::string describe_cell(const CsvPlan& plan, std::size_t column, std::string_view text) {
  const int64_t cell = plan.columns[column].cell;
  return fmt::format(", column {} ({}): {}", cell + 1, in_quotes(plan.layout.names[cell]),
                     in_quotes(text));
}

}  // namespace spool::detail
