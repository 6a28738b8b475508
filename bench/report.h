// Runs the workloads and prints what the flags ask for.
#pragma once

#include <spool/precision.h>

#include <string>
#include <vector>

namespace bench {

struct Settings {
  std::string workloads;
  std::vector<std::string> names;
  std::string device = "cpu";
  spool::Precision precision = spool::Precision::f32;
  double seconds = 1;
  bool eager = false;
  bool json = false;
  bool profile = false;
  std::string dump;
};

void report(const Settings& settings);

}  // namespace bench
