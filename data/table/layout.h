#pragma once

#include <spool/table.h>

#include "io/disk/input.h"

namespace spool::detail {

/// How a CSV file is laid out, as its first rows show.
struct CsvLayout {
  char separator = ',';
  /// The row that says how many cells each has: the header, or else the first of the data.
  int64_t first_row = 0;
  bool has_header = false;
  /// One for each cell of a row.
  std::vector<std::string> names;
  /// Whether a column is there only if it has a value, as after a separator at the end of each row.
  std::vector<bool> is_optional;
};

CsvLayout find_layout(InputFile& file, const CsvOptions& options);

}  // namespace spool::detail
