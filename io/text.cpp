#include "io/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace spool::detail {

bool is_utf8(std::string_view text) try {
  // The library that writes the headers is the judge.
  return std::ranges::all_of(text, [](uint8_t byte) { return byte < 0x80; }) ||
         !nlohmann::json(text).dump().empty();
} catch (const nlohmann::json::type_error&) {
  return false;
}

std::string as_utf8(std::string_view text) {
  if (is_utf8(text)) return std::string(text);
  std::string escaped;
  for (const char letter : text) {
    const auto byte = static_cast<uint8_t>(letter);
    escaped += byte < 0x80 ? std::string(1, letter) : fmt::format("\\x{:X}", byte);
  }
  return escaped;
}

std::string csv_field(std::string text) {
  if (text.find_first_of("=+-@\t\r") == 0) text.insert(0, "'");
  if (text.find_first_of(",;\t\"\r\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

}  // namespace spool::detail
