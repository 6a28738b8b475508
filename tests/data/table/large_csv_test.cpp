// Files of many pieces, which threads parse side by side.
#include <fmt/format.h>

#include "tests/data/table/csv.h"
#include "tests/support/dice.h"
#include "tests/support/kernel_choice.h"

namespace spool::testing {
namespace {

std::string repeat(const std::string& text, int64_t count) {
  std::string all;
  for (int64_t i = 0; i < count; ++i) all += text;
  return all;
}

TEST_CASE("random files give the tables that they were written from") {
  // A piece that starts inside the first sees rows that look sound.
  const Names labels = {repeat("1,2,x\n", 40) + "y", "a \"b\"", "c;d", "plain"};
  for (int seed = 0; seed < 12; ++seed) {
    Dice dice(seed);
    const char separator = ",;\t"[seed % 3];
    const char decimal = dice.flip() ? '.' : ',';
    const std::string line_end = Names{"\n", "\r\n", "\r"}[seed / 3 % 3];
    const bool has_labels = seed % 2 == 1;
    const auto cell = [&](const std::string& text) {
      if (text.find_first_of(std::string{separator, '"', '\n'}) == std::string::npos) return text;
      std::string quoted = "\"";
      for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
      return quoted + '"';
    };
    std::string text = fmt::format("A title{1}x{0}y{0}z{1}", separator, line_end);
    std::vector<double> values;
    int64_t lines = 2;
    while (text.size() < 900'000) {
      const int64_t count = dice.between(0, 99999);
      const int64_t quarters = dice.between(0, 99999);
      const int64_t code = dice.between(0, 3);
      const bool is_missing = dice.one_in(20);
      const std::string fraction =
          fmt::format("{}{}{:02}", quarters / 4, decimal, quarters % 4 * 25);
      text += fmt::format("{1}{0}{2}{0}{3}{4}", separator, count, is_missing ? "" : cell(fraction),
                          has_labels ? cell(labels[code]) : std::to_string(code), line_end);
      values.insert(values.end(),
                    {double(count), is_missing ? NAN : double(quarters) / 4, double(code)});
      const bool has_gap = dice.one_in(50);
      text += has_gap ? line_end : "";
      lines += 1 + has_gap;
    }
    INFO("seed ", seed);
    const CsvOptions options{.categories = has_labels ? Names{"z"} : Names{}};
    const Table expected({"x", "y", "z"}, tensor(values, {values.size() / 3, 3}),
                         has_labels ? CategoryCodes{{"z", labels}} : CategoryCodes{});
    with_threads(1 + seed % 4, [&] {
      CHECK(is_same_table(load_text(text, options), expected));
      CHECK_REFUSED(load_text(fmt::format("{}1{}", text, line_end), options),
                    fmt::format("row {} is ragged", lines + 1),
                    fmt::format("max_rows to {}", expected.rows()));
    });
  }
}

TEST_CASE("the last row can settle the decimal mark, unless it is not read") {
  const std::string text = "x;y\n" + repeat("1.234;5\n", 100'000) + "7;0,5\n";
  CHECK(has_values(slice(load_text(text).values(), -2, 100'001), {1234, 5, 7, 0.5}));
  CHECK_REFUSED(load_text(text, {.max_rows = 100'000}), "row 2", "set decimal");
}

TEST_CASE("letters may straddle the blocks of another encoding") {
  const std::string text = "town\n" + repeat("\xD6\xD0\xCE\xC4\n", 200'000);
  CHECK(load_text(text, {.categories = {"town"}, .encoding = "GBK"}).codes().at("town") ==
        Names{"中文"});
}

TEST_CASE("a row may be longer than a piece") {
  const std::string row = repeat("0.25,", 60'000) + "7\n";
  const Table table = load_text(repeat(row, 3));
  CHECK(table.values().shape() == Shape{3, 60'001});
  CHECK(sum(table.values()).item() == 3 * 15'007);
  CHECK_REFUSED(load_text("x\n1\n\"" + std::string(17 << 20, 'a')), "row 3", "16 MiB");
}

}  // namespace
}  // namespace spool::testing
