#include <fmt/format.h>

#include <algorithm>

#include "tests/data/table/csv.h"
#include "tests/examples/process.h"
#include "tests/support/dice.h"

namespace spool::testing {
namespace {

/// The price is 2 * area, and 100 more in Bath. The kind is "big" above an area of 50.
std::string sales() {
  Dice dice(1);
  std::string text = "id,town,area,kind,price\n";
  for (int row = 0; row < 300; ++row) {
    const bool is_bath = dice.flip();
    const double area = static_cast<double>(dice.between(0, 200)) / 2;
    text += fmt::format("h{},{},{},{},{}\n", row, is_bath ? "Bath" : "Ayr", area,
                        area > 50 ? "=big" : "small",
                        row == 7 ? "" : fmt::to_string(2 * area + 100 * is_bath));
  }
  return text;
}

Finished run_tabular(const TemporaryFolder& folder, const std::string& flags) {
  return Process("tabular sales.csv " + flags, folder.path()).wait();
}

double figure_after(const Finished& run, const std::string& words) {
  REQUIRE_MESSAGE(mentions(run.output, words), run.output);
  return std::stod(run.output.substr(run.output.find(words) + words.size()));
}

TEST_CASE("tabular predicts a number, however its file was saved") {
  const TemporaryFolder folder;
  std::string text = sales();
  write_file(folder / "sales.csv", text);
  const std::string flags = "--predict price --categories town --ignore id,kind --epochs 10";
  const double error =
      figure_after(run_tabular(folder, flags), "held out 59 rows: mean absolute error ");
  CHECK(error < 8);
  const Table predictions = load_csv(folder / "runs/tabular/predictions.csv");
  CHECK(predictions.names() == Names{"row", "predicted", "actual", "held_out"});
  const Tensor errors = abs(predictions.column("predicted") - predictions.column("actual"));
  CHECK(sum(where(predictions.column("held_out") > 0, errors, 0)).item() / 59 ==
        doctest::Approx(error).epsilon(1e-4));

  std::ranges::replace(text, ',', ';');
  std::ranges::replace(text, '.', ',');
  write_file(folder / "sales.csv", "\uFEFFSales\r\n" + text);
  run_tabular(folder, flags + " --output again.csv");
  CHECK(is_same_table(load_csv(folder / "again.csv"), predictions));
}

TEST_CASE("tabular predicts a class, for a second file too") {
  const TemporaryFolder folder;
  write_file(folder / "sales.csv", sales());
  write_file(folder / "new.csv", "area,town\n95,Cork\n3,Ayr\n");
  const Finished run = run_tabular(folder,
                                   "--predict kind --categories kind,town --ignore id,price "
                                   "--epochs 10 --apply new.csv --output out.csv");
  CHECK(figure_after(run, "accuracy ") > 0.9);
  CHECK(read_file(folder / "out.csv") == "row,predicted\n1,'=big\n2,small\n");
}

TEST_CASE("tabular refuses what it cannot do before it trains") {
  const TemporaryFolder folder;
  write_file(folder / "sales.csv", "x;y\n1.234;2\n");
  const auto refuses = [&](const std::string& flags, const std::string& words) {
    const Finished run = run_tabular(folder, flags);
    CHECK_MESSAGE((run.status == 1 && mentions(run.output, words)), run.output);
  };
  refuses("--predict y", "set decimal");
  refuses("--predict z --decimal ,", "no column 'z'");
  refuses("--predict y --decimal . --separator ';' --header true", "5 or more rows");
  refuses("--predict y --ignore x", "no other column");
  refuses("--predict y --output ./sales.csv", "an input too");
}

}  // namespace
}  // namespace spool::testing
