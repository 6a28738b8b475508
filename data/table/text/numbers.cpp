#include "data/table/text/numbers.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace spool::detail {
namespace {

bool take_prefix(std::string_view& text, std::string_view prefix) {
  const bool has_it = text.starts_with(prefix);
  if (has_it) text.remove_prefix(prefix.size());
  return has_it;
}

std::string_view take_digits(std::string_view& text) {
  const auto end = std::ranges::find_if(text, [](char c) { return c < '0' || c > '9'; });
  const std::string_view digits(text.begin(), end);
  text.remove_prefix(digits.size());
  return digits;
}

/// Empty if `text` starts with none.
std::string_view group_mark_at(std::string_view text, char decimal) {
  if (text.empty() || text[0] == decimal) return {};
  for (const std::string_view mark : {",", ".", " ", "'", "\u00A0", "\u202F", "\u2009", "\u2019"}) {
    if (text.starts_with(mark)) return mark;
  }
  return {};
}

}  // namespace

std::optional<double> parse_number(std::string_view text, char decimal) {
  fmt::basic_memory_buffer<char, 64> plain;
  if (take_prefix(text, "-") || take_prefix(text, "\u2212")) {
    plain.push_back('-');
  } else if (take_prefix(text, "+") && text.starts_with('-')) {
    return {};
  }
  std::string_view group = take_digits(text);
  plain.append(group);
  if (const std::string_view mark = group_mark_at(text, decimal); !mark.empty()) {
    if (group.empty() || group.size() > 3 || group[0] == '0') return {};
    while (take_prefix(text, mark)) {
      group = take_digits(text);
      // India groups all but the last three digits in twos.
      if (group.size() != 3 && (group.size() != 2 || mark != ",")) return {};
      plain.append(group);
    }
    if (group.size() != 3) return {};
  }
  if (take_prefix(text, {&decimal, 1})) {
    plain.push_back('.');
  } else if (text.starts_with('.')) {
    return {};
  }
  plain.append(text);
  if (double value = 0; parse_plain({plain.data(), plain.size()}, '.', value)) return value;
  return {};
}

bool looks_like_number(std::string_view text) {
  return std::isfinite(parse_number(text, '.').value_or(parse_number(text, ',').value_or(NAN)));
}

bool loses_digits(std::string_view text, double value) {
  if (std::isinf(value)) return text.find_first_of("0123456789") != text.npos;
  if (!(std::abs(value) >= 0x1p53)) return false;
  take_prefix(text, "-");
  // Programs that print few digits fill up with zeros.
  if (text.ends_with('0') || text.find_first_not_of("0123456789") != text.npos) return false;
  return !text.ends_with(fmt::format("{:.0f}", std::abs(value)));
}

}  // namespace spool::detail
