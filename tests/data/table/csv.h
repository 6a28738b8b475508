#pragma once

#include <spool/table.h>

#include "tests/nn/fixtures.h"

namespace spool::testing {

using Names = std::vector<std::string>;

inline Table load_text(const std::string& text, const CsvOptions& options = {}) {
  const TemporaryFolder folder;
  write_file(folder / "houses.csv", text);
  return load_csv(folder / "houses.csv", options);
}

inline Outcome is_same_table(const Table& actual, const Table& expected) {
  if (actual.names() != expected.names()) return {"the names differ, from " + actual.names().at(0)};
  if (actual.codes() != expected.codes()) return {"the codes differ"};
  return is_close(actual.values(), expected.values(), {});
}

}  // namespace spool::testing
