// Files hold their names and metadata as UTF-8.
#pragma once

#include <string>
#include <string_view>

namespace spool::detail {

bool is_utf8(std::string_view text);

/// `text` if it is UTF-8, and otherwise with each byte beyond ASCII written as in "\xE9".
std::string as_utf8(std::string_view text);

}  // namespace spool::detail
