#include "data/table/layout.h"

#include <algorithm>
#include <functional>

#include "data/names.h"
#include "data/table/numbers.h"
#include "data/table/text_source.h"
#include "data/table/tokenizer.h"
#include "io/text.h"

namespace spool::detail {
namespace {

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
  double share_of_numbers = 0;
};

void read_rows(Head& head, InputFile& file, const CsvOptions& options) {
  constexpr std::size_t most_rows = 200;
  constexpr std::size_t most_cells = 100'000;
  struct Enough {};
  std::size_t cells_seen = 0;
  const auto add_row = [&](int64_t number, Tokenizer::Cells cells) {
    HeadRow& row = head.rows.emplace_back(HeadRow{number, {cells.begin(), cells.end()}});
    for (const std::string& cell : row.cells) {
      const bool is_missing = cell.empty() || std::ranges::count(options.missing, cell) > 0;
      row.kinds.push_back(is_missing                ? CellKind::missing
                          : looks_like_number(cell) ? CellKind::number
                                                    : CellKind::text);
    }
    cells_seen += cells.size();
    if (head.rows.size() >= (cells_seen < most_cells ? most_rows : 3)) throw Enough();
  };
  TextSource source(file, options.encoding);
  Tokenizer tokenizer(head.separator, options.quotes, options.skip_rows);
  try {
    for (std::string piece; !(piece = source.next_piece()).empty();) tokenizer.feed(piece, add_row);
    tokenizer.feed({}, add_row);
  } catch (const RowFault& fault) {
    head.fault = fault;
  } catch (const Enough&) {
    return;
  }
}

Head read_head(char separator, InputFile& file, const CsvOptions& options) {
  Head head{separator};
  read_rows(head, file, options);
  if (head.rows.empty()) return head;
  std::map<int64_t, int64_t> rows_by_width;
  int64_t most = 0;
  for (const HeadRow& row : head.rows) {
    if (row.width() < 2 || ++rows_by_width[row.width()] < most) continue;
    head.width = row.width();
    most = rows_by_width[row.width()];
  }
  // Titles may outnumber the rows of a short table.
  if (2 * most <= std::ssize(head.rows) && (most < 2 || head.rows.back().width() != head.width)) {
    head.width = head.rows.front().width();
    return head;
  }
  head.regular_rows = most;
  int64_t numbers = 0;
  for (const HeadRow& row : head.rows)
    numbers += row.width() == head.width ? row.count(CellKind::number) : 0;
  head.share_of_numbers = static_cast<double>(numbers) / static_cast<double>(most * head.width);
  return head;
}

Head choose_separator(InputFile& file, const CsvOptions& options) {
  if (options.separator) return read_head(*options.separator, file, options);
  std::vector<Head> heads;
  for (const char separator : {',', ';', '\t'})
    heads.push_back(read_head(separator, file, options));
  const auto merit = [](const Head& head) {
    return std::tuple(head.regular_rows, head.share_of_numbers,
                      head.regular_rows > 0 ? 0 : head.width);
  };
  std::ranges::stable_sort(heads, std::greater(), merit);
  if (heads[0].regular_rows > 0 && merit(heads[0]) == merit(heads[1])) {
    fail(file.name(), "both {:?} and {:?} could be what separates its cells; give the separator",
         heads[0].separator, heads[1].separator);
  }
  return std::move(heads[0]);
}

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
    const auto below_titles =
        std::ranges::find_if(rows, [&](const HeadRow& row) { return !is_title(row); });
    const auto has_names = [&](const HeadRow& row) { return has_asked_names(row, options); };
    for (const auto from : {below_titles, rows.begin()}) {
      if (const auto row = std::find_if(from, rows.end(), has_names); row != rows.end())
        return &*row;
    }
    if (below_titles == rows.end()) return &rows.front();
    if (options.header || below_titles->is_all_text()) return &*below_titles;
    // Nothing is passed over without a header below it.
    const HeadRow& first = rows.front();
    if (below_titles != rows.begin() && std::prev(below_titles)->is_all_text())
      return &*std::prev(below_titles);
    if (could_be_header(first)) {
      fail(path_, "row {} could be a header or data: {}; set header to true or false", first.number,
           list_in_quotes(first.cells));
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

  /// The first of two or more numbers that rise by one, if the row has no others.
  static std::optional<double> start_of_count(const HeadRow& row) {
    std::vector<double> numbers;
    for (int64_t i = 0; i < row.width(); ++i) {
      if (row.kinds[i] != CellKind::number) continue;
      if (row.cells[i].find_first_not_of("0123456789") != std::string::npos) return {};
      numbers.push_back(parse_number(row.cells[i], '.').value_or(0));
      if (numbers.back() != numbers.front() + static_cast<double>(numbers.size() - 1)) return {};
    }
    return numbers.size() < 2 ? std::nullopt : std::optional(numbers.front());
  }

  /// Of a row that has numbers: they are years or pandas' own names, or it has text above numbers.
  bool could_be_header(const HeadRow& first) const {
    if (head_.rows.size() < 2) return false;
    const HeadRow& second = head_.rows[1];
    if (const std::optional<double> start = start_of_count(first);
        start && !start_of_count(second)) {
      if (*start == 0 || (*start >= 1800 && *start <= 2200)) return true;
    }
    for (int64_t i = 0; i < std::min(first.width(), second.width()); ++i) {
      if (first.kinds[i] == CellKind::text && second.kinds[i] == CellKind::number) return true;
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
  const Head head = choose_separator(file, options);
  if (head.rows.empty()) {
    if (head.fault) fail(file.name(), "row {}{}", head.fault->row, head.fault->problem);
    fail(file.name(), "has no rows");
  }
  for (const HeadRow& row : head.rows) {
    if (std::ranges::all_of(row.cells, is_utf8)) continue;
    const std::string& cell = *std::ranges::find_if_not(row.cells, is_utf8);
    fail(file.name(), "row {} is not UTF-8: it has {}; {}", row.number, list_in_quotes({cell}),
         encoding_advice);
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
