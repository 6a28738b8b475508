// Files hold their names and metadata as UTF-8.
#pragma once

#include <spool/error.h>

#include <string>
#include <string_view>

namespace spool::detail {

SPOOL_API bool is_utf8(std::string_view text);

/// `text` if it is UTF-8, and otherwise with each byte beyond ASCII written as in "\xE9".
SPOOL_API std::string as_utf8(std::string_view text);

/// `text` as a cell of a CSV file, which a spreadsheet will not run as a formula.
SPOOL_API std::string csv_field(std::string text);

}  // namespace spool::detail
