// Tables, pictures and TensorBoard's logs.
#include <fmt/format.h>
#include <spool/data.h>

#include <cstring>
#include <fstream>
#include <stdexcept>

#include "io/disk/input.h"
#include "nn/report/event_file.h"
#include "tests/fuzz/readers.h"

namespace spool::testing {
namespace {

void write_csv_seeds(const std::string& folder) {
  for (int seed = 0;
       const char* text :
       {"town,area,price\nAyr,1250.5,125000\n\"Bath,\n\"\"UK\"\"\",,-2\nAyr,980.25,NA\nTotal,2230."
        "75,1\n",
        "Sales\r\n\r\ntown;area;\r\nAyr;1.250,5;\r\n5\" disk;1 250;\r\n",
        "1\t2.5\t3\r4\t5e3\t6\r0.125\t-7\t8\r9\t10\t11\r12\t13\t14\r15\t16\t17\r18\t19\t20\r",
        ",2019,2020\n0,1,2\n"}) {
    std::ofstream(fmt::format("{}/seed{}", folder, seed++)) << text;
  }
}

/// Reading fewer rows must give the first of them.
void check_csv(const std::string& path, CsvOptions options) {
  std::optional<Table> table;
  try {
    table = load_csv(path, options);
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error&) {
    return;
  }
  save_csv("/dev/null", *table);
  if (!options.decimal || !table->codes().empty()) return;
  options.max_rows = (table->rows() + 1) / 2;
  const Table half = load_csv(path, options);
  if (half.names() != table->names()) return;  // A column without a name was empty so far.
  const std::span<const double> values = half.values().values<double>();
  if (half.rows() != options.max_rows ||
      std::memcmp(values.data(), table->values().values<double>().data(), values.size_bytes()) !=
          0) {
    throw std::logic_error("max_rows changed the rows");
  }
}

void read_csv(const std::string& path) {
  check_csv(path, {});
  check_csv(path, {.categories = {"town"}});
  check_csv(path, {.ignore = {"column1"}, .decimal = '.', .header = false});
  check_csv(path, {.codes = {{"town", {"Ayr"}}}, .decimal = ',', .quotes = false, .skip_rows = 1});
  check_csv(path, {.encoding = "GBK"});
}

void read_image(const std::string& path) {
  const LoadImageOptions small{.max_pixels = 1 << 16};
  (void)load_image(path, small).to_vector<uint8_t>();
  (void)load_mask(path, small).to_vector<int64_t>();
}

void write_event_seeds(const std::string& folder) {
  std::ofstream(folder + "/log") << detail::event_file_header(1)
                                 << detail::event_record({"loss", 300, 0.5, 2});
}

void read_event_file(const std::string& path) {
  detail::InputFile file(path);
  const std::string bytes = file.read_string(file.size(), "it");
  const auto write_again = [](const detail::ScalarEvent& event) { detail::event_record(event); };
  detail::read_events(bytes, write_again);
  // No mutant has a right checksum, so the bytes also go in as one record's message.
  detail::read_events(detail::framed_record(bytes), write_again);
}

}  // namespace

constexpr Reader csv_reader{"csv", write_csv_seeds, read_csv};
constexpr Reader image_reader{"image", [](const std::string&) {}, read_image};
constexpr Reader events_reader{"events", write_event_seeds, read_event_file};

}  // namespace spool::testing
