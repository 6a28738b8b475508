// Pieces of the file are parsed side by side, each on the guess that it starts a row, and joined in
// order. After one that ends inside quotes, the next is parsed again as its continuation.
#include <spool/runtime.h>

#include <algorithm>
#include <ranges>

#include "core/settings.h"
#include "data/names.h"
#include "data/table/piece.h"
#include "data/table/table_builder.h"
#include "data/table/text/numbers.h"
#include "data/table/text/text_source.h"
#include "devices/cpu/parallel.h"

namespace spool {
namespace detail {
namespace {

void check_options(const std::string& path, const CsvOptions& options) {
  require_at_least(path, "skip_rows", options.skip_rows, 0);
  require_at_least(path, "max_rows", options.max_rows.value_or(1), 1);
  if (const char mark = options.decimal.value_or('.'); mark != '.' && mark != ',') {
    fail(path, "decimal is {:?}, but must be '.' or ','", mark);
  }
  if (const char c = options.separator.value_or(',');
      c == '"' || c == '\r' || c == '\n' || (c & 0x80)) {
    fail(path, "{:?} cannot be the separator", c);
  }
}

CsvPlan plan_reading(InputFile& file, const CsvOptions& options) {
  CsvPlan plan{options, find_layout(file, options)};
  const NameIndex index(file.name(), plan.layout.names,
                        ". If those are not its names, give header, skip_rows or separator");
  const auto cells_of = [&](const std::vector<std::string>& names) {
    std::vector<int64_t> cells(names.size());
    std::ranges::transform(names, cells.begin(),
                           [&](const std::string& name) { return index.at(name); });
    return cells;
  };
  std::vector<int64_t> cells = cells_of(options.columns);
  for (const int64_t cell : cells) plan.layout.is_optional[cell] = false;
  for (int64_t cell = 0; options.columns.empty() && cell < std::ssize(plan.layout.names); ++cell) {
    cells.push_back(cell);
  }
  std::vector<bool> is_ignored(plan.layout.names.size());
  for (const int64_t cell : cells_of(options.ignore)) is_ignored[cell] = true;
  std::map<int64_t, const std::vector<std::string>*> given_labels;
  for (const int64_t cell : cells_of(options.categories)) given_labels[cell] = nullptr;
  for (const auto& [name, labels] : options.codes) {
    if (index.contains(name)) given_labels[index.at(name)] = &labels;
  }
  const bool has_missing_number = std::ranges::any_of(options.missing, looks_like_number);
  for (const int64_t cell : cells) {
    if (is_ignored[cell]) continue;
    const bool is_category = given_labels.contains(cell);
    plan.columns.push_back({cell, is_category, is_category ? given_labels[cell] : nullptr,
                            !is_category && !has_missing_number});
  }
  if (plan.columns.empty()) fail(file.name(), "ignore leaves no column to read");
  plan.is_all_numbers =
      std::ranges::equal(plan.columns, std::views::iota(int64_t{0}, std::ssize(plan.layout.names)),
                         [&](const CsvPlan::Column& column, int64_t cell) {
                           return column.cell == cell && column.takes_any_number;
                         });
  return plan;
}

struct PieceOfText {
  std::string text;
  std::unique_ptr<Piece> parsed = {};
};

/// Stops early once `table` wants no more.
void read_pieces(InputFile& file, const CsvPlan& plan, TableBuilder& table) {
  TextSource source(file, plan.options.encoding);
  auto open = std::make_unique<Piece>(plan, true);
  bool is_wanted = true;
  const auto join = [&](PieceOfText& piece) {
    if (!open->is_whole()) return open->feed(piece.text);
    is_wanted = is_wanted && table.add(*open);
    open = std::move(piece.parsed);
  };
  // One task joins the last round's pieces and reads the next round's, while others parse.
  std::vector<PieceOfText> last;
  std::vector<PieceOfText> present;
  open->feed(source.next_piece());
  do {
    std::vector<PieceOfText> next;
    cpu::parallel_for(std::ssize(present) + 1, 1, [&](int64_t begin, int64_t end) {
      if (begin == 0) {
        std::ranges::for_each(last, join);
        while (std::ssize(next) < 6 * num_threads()) {
          std::string text = source.next_piece();
          if (text.empty()) break;
          next.push_back({std::move(text)});
        }
      }
      for (int64_t i = std::max<int64_t>(begin - 1, 0); i < end - 1; ++i) {
        present[i].parsed = std::make_unique<Piece>(plan, false);
        present[i].parsed->feed(present[i].text);
      }
    });
    last = std::exchange(present, std::move(next));
  } while (is_wanted && !(last.empty() && present.empty()));
  open->feed({});
  if (is_wanted) table.add(*open);
}

}  // namespace
}  // namespace detail

Table load_csv(const std::string& path, const CsvOptions& options) try {
  detail::check_options(path, options);
  detail::InputFile file(path);
  detail::CsvPlan plan = detail::plan_reading(file, options);
  plan.decimal = options.decimal.value_or('.');
  std::optional<detail::TableBuilder> table(std::in_place, path, plan);
  detail::read_pieces(file, plan, *table);
  // The first decimal comma is nearly always in the first rows, so starting again costs little.
  if (const std::optional<std::string> reason = table->sign_of_decimal_comma()) {
    plan.decimal = ',';
    table.emplace(path, plan, reason);
    detail::read_pieces(file, plan, *table);
  }
  return table->finish();
} catch (const std::bad_alloc&) {
  throw OutOfMemory(path, "out of memory: the table is too large; give columns or max_rows");
}

}  // namespace spool
