#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace inception {

struct Flags {
  std::string data = "/usr/share/datasets/fashion-mnist";
  std::string net = "inception";
  int64_t epochs = 3;
  int64_t steps = INT64_MAX;
  std::optional<double> until;
  int64_t batch_size = 128;
  int64_t seed = 0;
  int threads = 0;
  std::string device = "cpu";
  std::string precision = "f32";
  bool augment = false;
  bool mirror_test = false;
  bool eager = false;
  bool sync_batch_norm = false;
  std::string save_weights;
  std::string save_onnx;
  std::string checkpoint;
  std::string resume;
  std::string output = "runs/inception";

  /// What must stay the same when a run is resumed.
  std::map<std::string, std::string> fixed(uint64_t data_checksum) const;
};

/// Exits after --help or a bad flag.
Flags parse_flags(int argc, char** argv);

}  // namespace inception
