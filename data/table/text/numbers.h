#pragma once

#include <fast_float/fast_float.h>

#include <optional>
#include <string_view>

namespace spool::detail {

/// Reads digits, a sign, a decimal mark and an exponent from the start of `text`, and returns their
/// length. Nearly every cell is no more, so this is inline.
inline std::size_t read_plain(std::string_view text, char decimal, double& value) {
  const fast_float::parse_options options(fast_float::chars_format::general, decimal);
  return fast_float::from_chars_advanced(text.data(), text.data() + text.size(), value, options)
             .ptr -
         text.data();
}

inline bool parse_plain(std::string_view text, char decimal, double& value) {
  return !text.empty() && read_plain(text, decimal, value) == text.size();
}

/// The number in `text`, whose decimal mark is '.' or ','. Its thousands may be set apart by the
/// other of the two, a space or an apostrophe.
std::optional<double> parse_number(std::string_view text, char decimal);

/// With either decimal mark, and finite.
bool looks_like_number(std::string_view text);

/// Whether `text`, which gave `value`, overflows f64, or is a whole number whose last digit is
/// lost.
bool loses_digits(std::string_view text, double value);

inline char other_mark(char decimal) { return decimal == '.' ? ',' : '.'; }

}  // namespace spool::detail
