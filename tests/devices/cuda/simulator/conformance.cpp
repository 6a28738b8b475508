#include "tests/devices/cuda/simulator/conformance.h"

#include <filesystem>
#include <sstream>

#include "tests/cases/case_runner.h"
#include "tests/support/paths.h"

namespace spool::testing {

Outcome passes_conformance_cases(Device device) {
  std::vector<std::string> files;
  for (const auto& entry : std::filesystem::directory_iterator(source_path("tests/cases"))) {
    if (entry.path().extension() == ".jsonl") files.push_back(entry.path());
  }
  std::ostringstream report;
  const cases::Tally tally = cases::run_case_files(files, device, report);
  if (tally.passed == 0 || tally.failed > 0) {
    return {std::to_string(tally.passed) + " cases passed\n" + report.str()};
  }
  return {};
}

}  // namespace spool::testing
