#include <fmt/format.h>
#include <spool/arrange.h>
#include <spool/math.h>
#include <spool/table.h>
#include <spool/tape.h>

#include <cmath>

#include "data/names.h"
#include "data/table/text/numbers.h"
#include "io/disk/atomic_file.h"
#include "io/disk/input.h"
#include "io/text.h"

namespace spool {

using detail::fail;
using detail::in_quotes;

namespace {

/// A spreadsheet does not run "-1", so a label like that needs no guard.
std::string text_cell(const std::string& text) {
  const bool is_plain_number = text.find_first_not_of("+-.0123456789") == std::string::npos &&
                               detail::looks_like_number(text);
  return is_plain_number ? text : detail::csv_field(text);
}

}  // namespace

Table::Table(std::vector<std::string> names, const Tensor& values, CategoryCodes codes)
    : names_(std::move(names)),
      values_(cast(to(detach(values), Device::cpu()), DType::f64)),
      codes_(std::move(codes)) {
  if (values.rank() != 2 || values.dim(1) != std::ssize(names_)) {
    fail("Table", "{} names need values of shape [rows,{}], and not {}", names_.size(),
         names_.size(), values.shape());
  }
  std::size_t coded_columns = 0;
  const std::span<const double> cells = values_.values<double>();
  for (std::size_t column = 0; column < names_.size(); ++column) {
    const auto labels = codes_.find(names_[column]);
    if (labels == codes_.end()) continue;
    ++coded_columns;
    for (std::size_t i = column; i < cells.size(); i += names_.size()) {
      const double code = cells[i];
      if (std::isnan(code) || (code >= 0 && code < static_cast<double>(labels->second.size()) &&
                               code == std::floor(code)))
        continue;
      fail("Table", "{} has {} labels, so {} is no code of it", in_quotes(labels->first),
           labels->second.size(), code);
    }
  }
  if (coded_columns < codes_.size()) {
    fail("Table", "there are codes for a column that is none of {}",
         detail::list_in_quotes(names_));
  }
}

Tensor Table::column(const std::string& name) const { return flatten(select({name}).values()); }

Table Table::select(const std::vector<std::string>& names) const {
  const detail::NameIndex index("Table", names_);
  std::vector<int64_t> columns;
  std::vector<std::string> own_names;
  CategoryCodes codes;
  for (const std::string& name : names) {
    const std::string& own = own_names.emplace_back(names_[columns.emplace_back(index.at(name))]);
    if (codes_.contains(own)) codes[own] = codes_.at(own);
  }
  return {std::move(own_names), take(values_, tensor(columns), 1), std::move(codes)};
}

void save_csv(const std::string& path, const Table& table) {
  const std::vector<std::string>& names = table.names();
  if (names.empty()) fail(path, "a table without columns cannot be saved");
  detail::AtomicFile file(path);
  std::string text;
  std::size_t column = 0;
  const auto add_cell = [&](const std::string& cell) {
    column = (column + 1) % names.size();
    text.append(cell).push_back(column == 0 ? '\n' : ',');
    if (text.size() > 1 << 16) file.write(std::exchange(text, {}));
  };
  std::vector<const std::vector<std::string>*> labels;
  for (const std::string& name : names) {
    add_cell(text_cell(name));
    labels.push_back(table.codes().contains(name) ? &table.codes().at(name) : nullptr);
  }
  for (const double value : table.values().values<double>()) {
    add_cell(std::isnan(value) ? "NA"
             : labels[column]  ? text_cell((*labels[column])[static_cast<std::size_t>(value)])
                               : fmt::to_string(value));
  }
  file.write(text);
  file.commit();
}

}  // namespace spool
