// Tables of numbers and categories, and CSV files as people save them.
#pragma once

#include <spool/tensor.h>

#include <map>
#include <optional>

namespace SPOOL_API spool {

/// The labels of each categorical column, by its name. A cell holds its label's place in the list.
using CategoryCodes = std::map<std::string, std::vector<std::string>>;

/// Named columns of f64, with NaN for what is missing. A name is looked up as it is spelt, and then
/// in any letter case.
class Table {
 public:
  /// `values` is [rows, columns], of any dtype and on any device.
  Table(std::vector<std::string> names, const Tensor& values, CategoryCodes codes = {});

  const std::vector<std::string>& names() const& { return names_; }
  std::vector<std::string> names() const&& { return names_; }
  /// f64 [rows, columns].
  const Tensor& values() const& { return values_; }
  Tensor values() const&& { return values_; }
  const CategoryCodes& codes() const& { return codes_; }
  CategoryCodes codes() const&& { return codes_; }
  int64_t rows() const { return values_.dim(0); }

  /// f64 [rows].
  Tensor column(const std::string& name) const;
  /// These columns, in this order.
  Table select(const std::vector<std::string>& names) const;

 private:
  std::vector<std::string> names_;
  Tensor values_;
  CategoryCodes codes_;
};

struct CsvOptions {
  detail::NamedFields named = {};
  /// The columns to read, in this order; by default, all. One without a name is "column1" or so on.
  std::vector<std::string> columns = {};
  /// Columns to leave out.
  std::vector<std::string> ignore = {};
  /// Columns of labels. Each gets codes from 0, in the sorted order of its labels.
  std::vector<std::string> categories = {};
  /// Another table's `codes()`, for whichever of those columns this file has.
  CategoryCodes codes = {};
  /// A label that `codes` lacks becomes NaN. Otherwise it is refused.
  bool unknown_as_missing = false;
  /// Whether labels such as "Ayr", "AYR" and "Ayr." are one. A file that has some needs this said.
  std::optional<bool> merge_similar_labels = {};
  /// What means NaN, besides an empty cell.
  std::vector<std::string> missing = {"NA", "N/A", "n/a", "#N/A", "NaN", "nan"};

  /// These three are found from the file, which is refused if it leaves one in doubt.
  std::optional<char> separator = {};
  std::optional<char> decimal = {};
  std::optional<bool> header = {};
  /// As iconv names it: "windows-1252", "UTF-16", "GBK".
  std::string encoding = "UTF-8";
  /// If false, a quote is a letter like any other.
  bool quotes = true;
  /// Lines at the top to pass over.
  int64_t skip_rows = 0;
  /// Stops after this many rows of data.
  std::optional<int64_t> max_rows = {};
};

/// An error names the row, as a spreadsheet numbers it, the column, and the option that settles it.
Table load_csv(const std::string& path, const CsvOptions& options = {});

/// With commas, a header, labels for codes and NA for NaN. `path` is replaced all at once.
void save_csv(const std::string& path, const Table& table);

}  // namespace spool
