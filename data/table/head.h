// The first rows of a CSV file, from which its layout is judged.
#pragma once

#include <algorithm>
#include <functional>

#include "data/table/text/tokenizer.h"
#include "io/disk/input.h"

namespace spool::detail {

enum class CellKind : uint8_t { missing, number, text };

struct HeadRow {
  int64_t number;
  std::vector<std::string> cells;
  std::vector<CellKind> kinds = {};

  int64_t width() const { return std::ssize(cells); }
  int64_t count(CellKind kind) const { return std::ranges::count(kinds, kind); }
  int64_t filled() const { return width() - std::ranges::count(cells, ""); }
  /// Without the empty cells at the end.
  int64_t used_width() const {
    return cells.rend() -
           std::find_if_not(cells.rbegin(), cells.rend(), std::mem_fn(&std::string::empty));
  }
  bool is_all_text() const { return count(CellKind::number) == 0 && count(CellKind::text) > 0; }
};

/// The first rows that are not blank, as one separator cuts them.
struct Head {
  char separator;
  std::vector<HeadRow> rows = {};
  std::optional<RowFault> fault = {};
  int64_t width = 1;
  /// The rows of that width, or 0 if the separator makes no table of them.
  int64_t regular_rows = 0;
};

/// With the separator that fits best. Throws if that is in doubt.
Head read_head(InputFile& file, const CsvOptions& options);

}  // namespace spool::detail
