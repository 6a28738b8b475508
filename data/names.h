// The names of classes, columns and categories.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace spool::detail {

/// One spelling of a name on every system: accents composed, which macOS stores apart, and line
/// breaks as "\n". What is not UTF-8 stays as it is.
std::string composed(std::string_view text);
/// The same without letter case, for comparing.
std::string caseless(std::string_view text);
/// Also without full-width letters and the like, or a period at the end.
std::string loosely_spelt(std::string_view text);

/// As "'a', 'b' and 7 more", for a message.
std::string list_in_quotes(const std::vector<std::string>& names);

/// Finds a column by its name as it is spelt, or else in any letter case.
class NameIndex {
 public:
  /// Errors are in the name of `subject`, and end in `advice`. The first two must outlive this.
  NameIndex(std::string_view subject, const std::vector<std::string>& names,
            std::string advice = "");

  bool contains(const std::string& name) const { return places_.contains(caseless(name)); }
  /// Throws unless there is exactly one.
  int64_t at(const std::string& name) const;

 private:
  std::string_view subject_;
  const std::vector<std::string>& names_;
  std::string advice_;
  std::map<std::string, std::vector<int64_t>> places_;
};

}  // namespace spool::detail
