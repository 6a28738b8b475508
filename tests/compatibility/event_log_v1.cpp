// A run that resumes in a folder of TensorBoard's logs keeps the records that it finds there.
#include <spool/metrics.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>

namespace fs = std::filesystem;

namespace {

std::string content_of(const fs::path& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const fs::path pinned = fs::path(argv[1]) / "event_log_v1.bin";
  const fs::path folder = fs::temp_directory_path() / ("spool-log-" + std::to_string(getpid()));
  fs::create_directory(folder);
  fs::copy(pinned, folder / "events.out.tfevents.1700000000.spool");
  spool::Metrics metrics;
  metrics.log_to_tensorboard(folder);
  metrics.record("loss", 2, 0.625);

  std::string shown;
  for (const fs::path& path : fs::directory_iterator(folder)) {
    if (path.string().find("tfevents") != std::string::npos) shown += content_of(path);
  }
  fs::remove_all(folder);
  // Where the file has the loss at steps 0 and 1, the score, and the outdated loss at step 2.
  const std::string old = content_of(pinned);
  const auto has = [&](int start, int size) {
    return shown.find(old.substr(start, size)) != std::string::npos;
  };
  return has(69, 42) && has(111, 42) && has(153, 43) && !has(196, 42) ? 0 : 1;
}
