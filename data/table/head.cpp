#include "data/table/head.h"

#include "data/table/text/numbers.h"
#include "data/table/text/text_source.h"

namespace spool::detail {
namespace {

CellKind kind_of(const std::string& cell, const CsvOptions& options) {
  if (cell.empty() || std::ranges::count(options.missing, cell) > 0) return CellKind::missing;
  if (looks_like_number(cell)) return CellKind::number;
  return parse_number(cell, '.') ? CellKind::missing : CellKind::text;  // "inf" could be a name.
}

void read_rows(Head& head, InputFile& file, const CsvOptions& options) {
  constexpr std::size_t most_rows = 200;
  constexpr std::size_t most_cells = 100'000;
  struct Enough {};
  std::size_t cells_seen = 0;
  const auto add_row = [&](int64_t number, Tokenizer::Cells cells) {
    if (cells.size() == 1 && cells[0].empty()) return;
    HeadRow& row = head.rows.emplace_back(HeadRow{number, {cells.begin(), cells.end()}});
    for (const std::string& cell : row.cells) row.kinds.push_back(kind_of(cell, options));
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

Head cut_head(char separator, InputFile& file, const CsvOptions& options) {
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
  return head;
}

/// The cells of text that another separator would have cut.
int64_t count_uncut(const HeadRow& row, char separator) {
  std::string others = ",;\t";
  std::erase(others, separator);
  int64_t count = 0;
  for (int64_t i = 0; i < row.width(); ++i) {
    count +=
        row.kinds[i] == CellKind::text && row.cells[i].find_first_of(others) != std::string::npos;
  }
  return count;
}

/// Higher for the likelier separator. Regular rows count for little, since decimal commas give them
/// too.
std::array<int64_t, 4> merit_of(const Head& head) {
  if (head.regular_rows == 0) return {0, head.width, 0, 0};
  bool has_clean_header = false;
  int64_t uncut = 0;
  for (std::size_t i = 0; i < head.rows.size(); ++i) {
    const HeadRow& row = head.rows[i];
    const int64_t count = count_uncut(row, head.separator);
    uncut += count;
    has_clean_header |= count == 0 && row.width() == head.width && row.is_all_text() &&
                        row.filled() > 1 && i + 1 < head.rows.size() &&
                        head.rows[i + 1].width() == head.width;
  }
  return {1, has_clean_header, -uncut, head.regular_rows};
}

/// Whether the file is a column of numbers, whose commas separate nothing. `uncut` has another
/// separator.
bool is_one_column(const Head& uncut, const Head& at_commas, const std::string& path,
                   const CsvOptions& options) {
  if (uncut.width > 1 || uncut.fault || uncut.rows.size() < 2 || at_commas.rows.empty())
    return false;
  const std::span lines = std::span(uncut.rows).subspan(1);
  const auto is_text = [](const HeadRow& row) { return row.width() > 1 || row.is_all_text(); };
  if (std::ranges::any_of(lines, is_text)) return false;
  const auto count_with = [&](char mark) {
    return std::ranges::count_if(
        lines, [&](const HeadRow& row) { return row.cells[0].find(mark) != std::string::npos; });
  };
  if (count_with(' ') == std::ssize(lines) && !options.decimal) {
    fail(path,
         "spaces could separate its cells or its thousands; give the separator ' ', or decimal");
  }
  if (!is_text(uncut.rows[0])) return options.decimal == ',';
  const bool has_some_commas = count_with(',') > 0 && count_with(',') < std::ssize(lines);
  return at_commas.rows[0].width() == 1 && (options.decimal == ',' || has_some_commas);
}

}  // namespace

Head read_head(InputFile& file, const CsvOptions& options) {
  if (options.separator) return cut_head(*options.separator, file, options);
  std::vector<Head> heads;
  for (const char separator : {',', ';', '\t'}) heads.push_back(cut_head(separator, file, options));
  if (is_one_column(heads[1], heads[0], file.name(), options)) return std::move(heads[1]);
  std::ranges::sort(heads, std::greater(), [](const Head& head) {
    return std::pair(merit_of(head), head.separator == ',');
  });
  if (heads[0].regular_rows > 0 && merit_of(heads[0]) == merit_of(heads[1])) {
    fail(file.name(), "both {:?} and {:?} could be what separates its cells; give the separator",
         heads[0].separator, heads[1].separator);
  }
  return std::move(heads[0]);
}

}  // namespace spool::detail
