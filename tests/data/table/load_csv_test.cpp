#include "tests/data/table/csv.h"
#include "tests/support/kernel_choice.h"

namespace spool::testing {
namespace {

const std::string houses = "town,area,price\nAyr,1250.5,125000\n\"Bath, UK\",,-2\nAyr,980.25,NA\n";
const CsvOptions by_town{.categories = {"town"}};

TEST_CASE("a table has its names, its values and sorted codes") {
  const Table table = load_text(houses, by_town);
  CHECK(table.names() == Names{"town", "area", "price"});
  CHECK(table.values().spec() == TensorSpec{{3, 3}, DType::f64});
  CHECK(has_values(table.values(), {0, 1250.5, 125000, 1, NAN, -2, 0, 980.25, NAN}, {}));
  CHECK(table.codes() == CategoryCodes{{"town", {"Ayr", "Bath, UK"}}});
  CHECK(has_values(table.column("Price"), {125000, -2, NAN}));
  CHECK_REFUSED(table.column("rooms"), "no column 'rooms'", "'town', 'area', 'price'");
}

TEST_CASE("a table is the same however it was saved") {
  const Table clean = load_text(houses, by_town);
  for (const std::string& text : std::initializer_list<std::string>{
           "\uFEFF" + houses,
           // NOLINTNEXTLINE(bugprone-suspicious-missing-comma)
           "\uFEFF\"town\",\"area\",\"price\"\r\n\"Ayr\",\"1,250.5\",\"125,000\"\r\n\"Bath, "
           "UK\",\"\",\"-2\"\r\nAyr,980.25,n/a",
           "town;area;price\rAyr;1.250,5;125.000\rBath, UK;;\u22122\rAyr;980,25;#N/A\r",
           "town;area;price\nAyr;1\u00A0250,5;125 000\nBath, UK;;-2\nAyr;980,25;\n",
           "town;area;price\nAyr;1'250.5;+1,25,000\nBath, UK;;-2.0\nAyr;9.8025E+2;NaN\n",
           "town\tarea\tprice\r\r\nAyr\t1250,5\t125000\r\r\n\"Bath, "
           "UK\"\t\t-2\r\r\nAyr\t980,25\t\r\r\n",
           "town , area, price \n Ayr, 1250.5 ,125000\n  \n \"Bath, UK\" , , -2\n\n\" "
           "Ayr\u00A0\",980.25,NA\n,,\n\n",
           "town,area,price,\nAyr,1250.5,125000,\n\"Bath, UK\",,-2,\nAyr,980.25,NA,\n",
           "town,area,price\nAyr,1250.5,125000,\n\"Bath, UK\",,-2,\nAyr,980.25,NA,\n",
           ",,,\n,Town,,\n,town,area,price\n,Ayr,1250.5,125000\n,\"Bath, "
           "UK\",,-2\n,Ayr,980.25,NA\n",
           "Houses, sold in 2024\n\n" + houses,
           "sep=,\n# From: the land office\n# Rows: 3\n# Kept by: nobody\n# Version,2\n" + houses,
           "Place,Figures,\n" + houses}) {
    CHECK_MESSAGE(is_same_table(load_text(text, by_town), clean), text);
  }
  CHECK(load_text("TOWN\nCaf\u00E9\nCafe\u0301\n\"5\"\" A\r\nB\"\n\"5\"\" A\nB\"\n5\" A\n", by_town)
            .codes() == CategoryCodes{{"TOWN", {"5\" A", "5\" A\nB", "Caf\u00E9"}}});
}

TEST_CASE("titles and headers are found without being named") {
  const Table clean({"x", "y"}, tensor<double>({1.5, 2, 3, 4.5}, {2, 2}));
  for (const char* text :
       {"x,y\n1.5,2\n3,4.5", "Results\nx;y\n1,5;2\n3;4,5\n", "Results,\n,\nx,y\n1.5,2\n3,4.5\n",
        "Results, 2024\n\nx\ty\n1,5\t2\n3\t4,5\n"}) {
    CHECK_MESSAGE(is_same_table(load_text(text), clean), text);
  }
  const Table bare({"column1", "column2"}, clean.values());
  CHECK(has_values(load_text("1,2\n\"3\",\"4\"\n\"5\",6.5\n7,\"8,000\"\n").values(),
                   {1, 2, 3, 4, 5, 6.5, 7, 8000}));
  CHECK_REFUSED(load_text("1,2\n\"3,4\"\n5,6\n"), "row 2 is ragged");
  for (const char* text : {"1.5,2\n3,4.5\n", "1,5;2\n3;4,5\n", "\n1.5\t2\t\n3\t4.5\t\n"}) {
    CHECK_MESSAGE(is_same_table(load_text(text), bare), text);
  }
  CHECK(load_text("1,2,3\n4,5,6\n").rows() == 2);
  CHECK(load_text("1,NA\n2,NA\n").names().size() == 2);
  CHECK(load_text("Ayr,1\nBath,2\n", {.categories = {"column1"}}).rows() == 2);
  CHECK(load_text(",x\n0,7\n1,8\n").names() == Names{"column1", "x"});
  CHECK(load_text(",x\n0,7\n1,8\n", {.ignore = {"column1"}}).names() == Names{"x"});
  CHECK(load_text("land,2019,2020\nFR,5,9\n", {.categories = {"land"}}).rows() == 1);
  CHECK(has_values(load_text("x\n1.234\n\n-inf\n").values(), {1.234, -INFINITY}));
}

TEST_CASE("decimal commas are not taken for separators") {
  for (const std::string top :
       {"", "Saldo;1.234,56\n\nName;Town;Sum\n", "Sales, north\nAll, 2024\nName;Town;Sum\n",
        "Name;Town;Sum, EUR\n"}) {
    const std::string name = top.empty() ? "column3" : top.ends_with("EUR\n") ? "Sum, EUR" : "Sum";
    const Table table =
        load_text(top + "Ann;Ayr;1,5\nBob;Ely;2,25\nCy;Rye;3,75\n", {.columns = {name}});
    CHECK_MESSAGE(has_values(table.values(), {1.5, 2.25, 3.75}), top);
  }
  CHECK(load_text("id,tags\n1,3;4;5\n2,6;7;8\n", {.categories = {"tags"}}).rows() == 2);
  CHECK(has_values(load_text("x\n1,5\n2\n").values(), {1.5, 2}));
  for (const char* text : {"x\n1,5\n2,25\n", "1,5\n2,25\n"}) {
    CHECK(has_values(load_text(text, {.decimal = ','}).values(), {1.5, 2.25}));
  }
  CHECK(load_text("x,y\n1,5\n2,25\n", {.decimal = ','}).names().size() == 2);
}

TEST_CASE("no row of data is taken for a header or a title") {
  CHECK_REFUSED(load_text("x,kind\n1,a\n3,class\n5,b\n", {.categories = {"class"}}),
                "no column 'class'");
  CHECK_REFUSED(load_text("id,a,b\nx,1,2\n\nid,c\ny,3\nz,4\nw,5\n", {.ignore = {"id"}}),
                "row 4 is ragged");
  const std::string sparse = "bob,,,\nann,1,2,3\ncy,4,5,6\n";
  CHECK_REFUSED(load_text(sparse, {.columns = {"column2"}}), "row 1 could be a header");
  CHECK(load_text(sparse, {.columns = {"column2"}, .header = false}).rows() == 3);
  CHECK_REFUSED(load_text("red,small\nblue,big\n", {.categories = {"column1"}}), "give header");
  CHECK(has_values(load_text("-inf\n1\n").values(), {-INFINITY, 1}));
  CHECK(has_values(load_text("x\n1.5\n\"\"\n\n2.5\n").values(), {1.5, NAN, 2.5}));
  CHECK(load_text("\"\"\nx,y\n\"\"\n1,2\n").rows() == 1);
}

TEST_CASE("where a file is ambiguous, the error names the option that settles it") {
  for (const char* text : {"x;y\n1.234;5\n", "x\ty\n1,234\t5\n", "x,y\n\"1,234\",5\n"}) {
    CHECK_REFUSED(load_text(text), "row 2, column 1 ('x'): '1", "set decimal");
    const double point = load_text(text, {.decimal = '.'}).column("x").item();
    CHECK(std::minmax({point, load_text(text, {.decimal = ','}).column("x").item()}) ==
          std::pair(1.234, 1234.0));
  }
  CHECK_REFUSED(load_text("x;y\n1.5;2\n3;4,5\n"), "'4,5' has a decimal comma", "row 2, column 1",
                "give decimal");
  CHECK_REFUSED(load_text("x;y\n1.5;2\n", {.decimal = ','}), "'1.5' is not a number with ','");

  for (const char* text :
       {"2019,2020\n5,7\n", "0,1\n0.5,7\n", "id,10\n1,7\n", ",0\n0,1.5\n", "2010,2000\n1.5,7\n"}) {
    CHECK_REFUSED(load_text(text), "row 1 could be a header or data", "set header");
    CHECK(load_text(text, {.header = true}).rows() == 1);
  }
  CHECK(load_text("2019,2020\n5,7\n", {.header = false}).rows() == 2);

  CHECK_REFUSED(load_text("a,b;c\nd,e;f\n"), "',' and ';'", "give the separator");
  CHECK_REFUSED(load_text("x\n1,5\n2,5\n"), "row 2 is ragged", "skip_rows", "separator");
  CHECK(has_values(load_text("x\n1,5\n2,5\n", {.separator = ';'}).values(), {1.5, 2.5}));
  CHECK(
      has_values(load_text("\"x\" marks\r\n1,5\n2,5\n", {.skip_rows = 1}).values(), {1, 5, 2, 5}));

  CHECK_REFUSED(load_text("100 200\n300 400\n"), "spaces", "separator");
  CHECK_REFUSED(load_text("x|y\n1|2\n"), "give the separator");
  CHECK(load_text("100 200\n300 400\n", {.separator = ' '}).names().size() == 2);

  const std::string typed = "town\nayr\nBath\nAyr.\n";
  CHECK_REFUSED(load_text(typed, by_town), "'Ayr.', 'ayr' of column 'town'",
                "merge_similar_labels");
  CHECK(
      has_values(load_text(typed, {.categories = {"town"}, .merge_similar_labels = false}).values(),
                 {2, 1, 0}));
  CHECK(
      has_values(load_text(typed, {.categories = {"town"}, .merge_similar_labels = true}).values(),
                 {0, 1, 0}));
  CHECK(has_values(
      load_text(typed, {.codes = {{"town", {"BATH", "AYR"}}}, .merge_similar_labels = true})
          .values(),
      {1, 0, 1}));

  const std::string totalled = "town,area\nAyr,1.5\nBath,2\nTotal,3.5\n";
  CHECK_REFUSED(load_text(totalled, by_town), "row 4", "totals", "max_rows to 2");
  CHECK(load_text(totalled, {.categories = {"town"}, .max_rows = 2}).codes().at("town").size() ==
        2);
  CHECK(load_text(totalled, {.ignore = {"town"}, .max_rows = 3}).rows() == 3);
  CHECK(load_text("town,area\nAyr,1\nBath,2\nTotana,7\n", by_town).rows() == 3);
}

TEST_CASE("text that is not UTF-8 needs its encoding") {
  const std::string latin = "town,area\nAyr,1\nCaf\xE9,2\n";
  CHECK_REFUSED(load_text(latin, {.ignore = {"town"}}), "row 3 is not UTF-8", "Caf\\xE9",
                "encoding");
  CHECK(load_text(latin, {.categories = {"town"}, .encoding = "windows-1252"})
            .codes()
            .at("town")[1] == "Caf\u00E9");
  std::string wide = "\xFF\xFE";
  for (const char letter : houses) wide += std::string{letter, 0};
  CHECK_REFUSED(load_text(wide), "UTF-16", "encoding");
  CHECK_REFUSED(load_text(wide.substr(2)), "UTF-16", "encoding");
  const CsvOptions as_wide{.categories = {"town"}, .encoding = "UTF-16"};
  CHECK(is_same_table(load_text(wide, as_wide), load_text(houses, by_town)));
  CHECK_REFUSED(load_text(wide + 'x', as_wide),
                "is not UTF-16 at byte " + std::to_string(wide.size()));
  CHECK_REFUSED(load_text(houses, {.encoding = "runes"}), "'runes' is unknown");
}

TEST_CASE("nothing is retyped or dropped in silence") {
  CHECK_REFUSED(load_text(houses), "houses.csv", "row 2, column 1 ('town'): 'Ayr' is not a number",
                "categories");
  for (const std::string cell : {"12 kg", "#DIV/0!", "1.2.3", "1,23.5", "(5)", "5-", "0x10", "+-1",
                                 "1 2", "12%", "-", "."}) {
    CHECK_REFUSED(load_text("x;y\n1;2.5\n\n3;" + cell + "\n"),
                  "row 4, column 2 ('y'): '" + cell + "'", "max_rows to 1");
  }
  for (const std::string cell : {"9007199254740993", "1e999"}) {
    CHECK_REFUSED(load_text("x\n0.5\n" + cell + '\n'), "row 3", "f64");
  }
  CHECK(has_values(load_text("x\n9007199254740994\n1e-999\n").values(), {9007199254740994, 0}, {}));
  CHECK_REFUSED(load_text("x,y\n1,2.5\n3\n4,5\n"),
                "row 3 is ragged: it has 1 cells, but row 1 has 2");
  CHECK_REFUSED(load_text("x,y\n1,2.5\n3,4,\n4,5\n"), "row 3 is ragged");
  CHECK_REFUSED(load_text("x,y\n1,2,3\n4,5,6\n"), "row 2 is ragged");
  CHECK_REFUSED(load_text("1,2\n3,4,5\n6,7,8\n"), "row 2 is ragged");
  CHECK_REFUSED(load_text("x,y\nkg,m\n1,2\n"), "row 2, column 1");
  CHECK_REFUSED(load_text("town,x\n\"Ayr,1\n\"Bath\",2\n", by_town), "row 2", "closing quote");
  CHECK_REFUSED(load_text("town,x\nAyr,1\n\"Bath,2\n", by_town), "row 3", "never closed");
  CHECK(load_text("town,x\nAyr,1\n\"Bath,2\n", {.categories = {"town"}, .quotes = false}).rows() ==
        2);
  CHECK_REFUSED(load_text("x,y\n"), "no rows of data");
  CHECK_REFUSED(load_text("\n\n"), "no rows");
  CHECK_REFUSED(load_text(""), "is empty");
  CHECK_REFUSED(load_text("PK\x03\x04 a workbook"), "save the sheet as CSV");
}

TEST_CASE("users pick columns and say what is missing") {
  CHECK(is_same_table(load_text(houses, {.columns = {"PRICE", "area"}}),
                      load_text(houses, by_town).select({"price", "area"})));
  CHECK_REFUSED(load_text(houses, {.columns = {"rooms"}}), "houses.csv", "no column 'rooms'",
                "'area'");
  CHECK_REFUSED(load_text("x,x\n1,2\n", {.columns = {"x"}}), "several columns are named 'x'");
  CHECK(has_values(load_text("x,X\n1,2\n", {.columns = {"X"}}).values(), {2}));
  CHECK(has_values(load_text("x\n0.5\n-999\n?\n", {.missing = {"?", "-999"}}).values(),
                   {0.5, NAN, NAN}));
  CHECK(has_values(
      load_text("town,x\nNA,1\n,1\n", {.categories = {"town"}, .missing = {}}).column("town"),
      {0, NAN}));
  CHECK(load_text("town\n007\n7\n", by_town).codes().at("town") == Names{"007", "7"});
}

TEST_CASE("codes apply again to a second file") {
  CategoryCodes codes = load_text(houses, by_town).codes();
  codes["sold"] = {"no", "yes"};
  const std::string second = "area;Town\n1;Bath, UK\n2;Cork\n";
  CHECK_REFUSED(load_text(second, {.codes = codes}), "row 3, column 2 ('Town'): 'Cork'",
                "unknown_as_missing");
  const Table table = load_text(second, {.codes = codes, .unknown_as_missing = true});
  CHECK(has_values(table.column("town"), {1, NAN}));
  CHECK(table.codes() == CategoryCodes{{"Town", {"Ayr", "Bath, UK"}}});
}

TEST_CASE("a saved table loads again, and its text stays text") {
  const TemporaryFolder folder;
  const Names labels = {"-1", "a \"b\"\nc", "d;e,f"};
  const Table table({"a,b", "x"}, tensor<double>({0, 0.1, 1, NAN, 2, 1e-300, NAN, NAN}, {4, 2}),
                    {{"a,b", labels}});
  save_csv(folder / "t", table);
  CHECK(is_same_table(load_csv(folder / "t", {.categories = {"a,b"}}), table));
  save_csv(folder / "t", {{"@x"}, zeros({1, 1}), {{"@x", {"=1+1"}}}});
  CHECK(read_file(folder / "t") == "'@x\n'=1+1\n");
  CHECK_REFUSED(Table({"x"}, zeros({2, 2})), "[rows,1]");
  CHECK_REFUSED(Table({"x"}, ones({1, 1}), {{"x", {"a"}}}), "1 is no code");
  CHECK_REFUSED(Table({"x"}, ones({1, 1}), {{"y", {"a"}}}), "none of 'x'");
}

}  // namespace
}  // namespace spool::testing
