#include "data/table/layout.h"

#include <algorithm>

#include "data/names.h"
#include "data/table/head.h"
#include "data/table/text/text_source.h"

namespace spool::detail {
namespace {

std::string name_by_place(int64_t column) { return fmt::format("column{}", column + 1); }

/// Decides which row is the header, if any.
class HeaderSearch {
 public:
  HeaderSearch(const Head& head, const std::string& path) : head_(head), path_(path) {
    for (const HeadRow& row : head.rows) {
      if (row.width() != head.width) continue;
      fullest_ = std::max(fullest_, row.filled());
      used_width_ = std::max(used_width_, row.used_width());
    }
  }

  /// Null if there is none.
  const HeadRow* find(const CsvOptions& options) const {
    const std::vector<HeadRow>& rows = head_.rows;
    if (options.header == false) return nullptr;
    const HeadRow* const top = rows.data();
    const HeadRow* const end = top + rows.size();
    const HeadRow* const below_titles =
        std::find_if(top, end, [&](const HeadRow& row) { return !is_title(row); });
    // Names of groups of columns leave gaps, so such a row may be above the header too.
    const bool is_groups =
        below_titles != end && below_titles->is_all_text() && below_titles->filled() < fullest_;
    for (const HeadRow* row = below_titles + std::min<int64_t>(1 + is_groups, end - below_titles);
         row != top; --row) {
      if (has_asked_names(row[-1], options)) return row - 1;
    }
    if (below_titles == end) return top;
    if (below_titles->is_all_text()) return below_titles;
    if (options.header && (below_titles == top || could_be_header(below_titles)))
      return below_titles;
    // Nothing is passed over without a header below it.
    const HeadRow* const first = below_titles == top ? top : below_titles - 1;
    const bool is_text_above = first != below_titles && first->is_all_text();
    if (options.header || (is_text_above && !fits(*first))) return first;
    if (const HeadRow* row = could_be_header(below_titles) ? below_titles
                             : is_text_above               ? first
                                                           : nullptr) {
      fail(path_,
           "row {} could be a header or data: {}; set header to true or false, and skip_rows for "
           "any title",
           row->number, list_in_quotes(row->cells));
    }
    return nullptr;
  }

  /// It may differ from the other rows by empty cells at the end.
  bool fits(const HeadRow& row) const {
    return row.used_width() <= head_.width && row.width() >= used_width_;
  }

 private:
  bool is_title(const HeadRow& row) const {
    const auto first = std::ranges::find_if_not(row.cells, &std::string::empty);
    if (row.kinds[first - row.cells.begin()] != CellKind::text) return false;
    if (row.filled() >= 3 && row.count(CellKind::number) > 0 && !fits(row)) return false;
    // pandas leaves the first of two names empty.
    return !fits(row) ||
           (2 * row.filled() <= fullest_ && (fullest_ > 2 || first == row.cells.begin()));
  }

  static bool has_asked_names(const HeadRow& row, const CsvOptions& options) {
    std::map<std::string, bool> is_written;
    for (int64_t i = 0; i < row.width(); ++i) {
      const bool has_name = !row.cells[i].empty();
      is_written[has_name ? caseless(row.cells[i]) : name_by_place(i)] |= has_name;
    }
    bool has_one = false;
    const auto has = [&](const std::string& name) {
      const auto found = is_written.find(caseless(name));
      has_one |= found != is_written.end() && found->second;
      return found != is_written.end();
    };
    for (const auto& [name, labels] : options.codes) has(name);
    return std::ranges::all_of(options.columns, has) && std::ranges::all_of(options.ignore, has) &&
           std::ranges::all_of(options.categories, has) && has_one;
  }

  /// Whether its numbers are years, or else 0, 1, 2 and so on, as pandas names columns.
  static bool has_numbers_for_names(const HeadRow& row) {
    bool are_years = true;
    bool are_places = true;
    int64_t place = 0;
    for (int64_t i = 0; i < row.width(); ++i) {
      if (row.kinds[i] != CellKind::number) continue;
      const std::string& cell = row.cells[i];
      are_years &= cell.size() == 4 && cell >= "1800" && cell <= "2200" &&
                   cell.find_first_not_of("0123456789") == cell.npos;
      are_places &= cell == std::to_string(place++);
    }
    return (are_years && place > 0) || (are_places && place > 1);
  }

  /// Of a row that has numbers.
  bool could_be_header(const HeadRow* row) const {
    const std::span below(row + 1, head_.rows.data() + head_.rows.size());
    if (below.empty()) return false;
    if (has_numbers_for_names(*row) && !has_numbers_for_names(below[0])) return true;
    const auto has_corner = [](const HeadRow& other) { return !other.cells[0].empty(); };
    if (!has_corner(*row) && std::ranges::all_of(below, has_corner)) return true;
    for (int64_t i = 0; i < std::min(row->width(), below[0].width()); ++i) {
      if (row->kinds[i] == CellKind::text && below[0].kinds[i] == CellKind::number) return true;
    }
    return false;
  }

  const Head& head_;
  const std::string& path_;
  int64_t fullest_ = 0;
  int64_t used_width_ = 0;
};

}  // namespace

CsvLayout find_layout(InputFile& file, const CsvOptions& options) {
  const Head head = read_head(file, options);
  if (head.rows.empty()) {
    if (head.fault) fail(file.name(), "row {}{}", head.fault->row, head.fault->problem);
    fail(file.name(), "has no rows");
  }
  for (const HeadRow& row : head.rows) {
    if (const auto problem = encoding_problem(row.cells)) {
      fail(file.name(), "row {}{}", row.number, *problem);
    }
  }
  const HeaderSearch search(head, file.name());
  const HeadRow* header = search.find(options);
  const HeadRow& first = header ? *header : head.rows.front();
  CsvLayout layout{head.separator, first.number, header != nullptr, {}, {}};
  const int64_t width = header && search.fits(first) ? head.width : first.width();
  for (int64_t i = 0; i < width; ++i) {
    const bool is_named = header && i < first.width() && !first.cells[i].empty();
    layout.names.push_back(is_named ? composed(first.cells[i]) : name_by_place(i));
    layout.is_optional.push_back(header ? !is_named : i == width - 1);
  }
  return layout;
}

}  // namespace spool::detail
