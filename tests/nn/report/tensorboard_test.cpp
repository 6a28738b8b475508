// tests/tensorboard has TensorBoard's own readers open such logs.
#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <thread>

#include "nn/report/event_file.h"
#include "tests/nn/fixtures.h"

namespace spool::testing {
namespace {

std::vector<std::string> files_named(const TemporaryFolder& folder, const std::string& word) {
  std::vector<std::string> paths;
  for (const std::filesystem::path& path : std::filesystem::directory_iterator(folder.path())) {
    if (mentions(path.filename(), word) && !std::filesystem::is_empty(path)) paths.push_back(path);
  }
  return paths;
}

/// As "a0=1 a1=2", for `name` or for every name, in the order of the only such file.
std::string logged(const TemporaryFolder& folder, const std::string& name = "",
                   const std::string& word = "tfevents") {
  const std::vector<std::string> paths = files_named(folder, word);
  REQUIRE(paths.size() == 1);
  std::string all;
  CHECK(detail::read_events(read_file(paths[0]), [&](const detail::ScalarEvent& event) {
    if (!name.empty() && event.name != name) return;
    all += fmt::format("{}{}{}={}", all.empty() ? "" : " ", event.name, event.step, event.value);
  }));
  return all;
}

Metrics logging_to(const TemporaryFolder& folder) {
  Metrics metrics;
  metrics.log_to_tensorboard(folder.path());
  return metrics;
}

TEST_CASE("values reach the log as they are recorded, from any device") {
  const TemporaryFolder folder;
  Metrics metrics;
  metrics.record("early", 0, 1);
  metrics.log_to_tensorboard(folder.path());
  metrics.record("a", 0, on_device(scalar(0.5F)));
  CHECK(logged(folder) == "a0=0.5");
  metrics.record("a", 2, NAN);
  metrics.record("a", 1, 7);
  CHECK(logged(folder) == "a0=0.5 a1=7 a2=nan");
  metrics.record("a", 2, 8);
  CHECK(logged(folder) == "a0=0.5 a1=7 a2=8");
}

TEST_CASE("a resumed run replaces the steps that it does again, name by name") {
  enum Way { in_place, afresh, without_metrics };
  for (const Way way : {in_place, afresh, without_metrics}) {
    const TemporaryFolder folder;
    ParameterStore store;
    Metrics first = logging_to(folder);
    for (int step = 0; step < 4; ++step) {
      first.record("a", step * 10, 1);
      first.record("b", step, 1);
      if (step == 1) save_checkpoint(folder / "run", store, {.metrics = first});
    }
    const std::string before = logged(folder, "a");
    if (way != in_place) first = Metrics();
    if (way != without_metrics) load_checkpoint(folder / "run", store, {.metrics = first});
    if (way != in_place) first.log_to_tensorboard(folder.path());
    first.record("a", 20, 2);
    first.record("b", 2, 2);
    CHECK(logged(folder, "a") == "a0=1 a10=1 a20=2");
    CHECK(logged(folder, "b") == "b0=1 b1=1 b2=2");
    CHECK(logged(folder, "a", "superseded") == before);
  }
}

TEST_CASE("a checkpoint's metrics take the log back to them") {
  const TemporaryFolder folder;
  ParameterStore store;
  {
    Metrics first = logging_to(folder);
    for (int step = 0; step < 4; ++step) {
      first.record("a", step, 1);
      if (step == 1) save_checkpoint(folder / "run", store, {.metrics = first});
    }
  }
  Metrics resumed = logging_to(folder);
  resumed.record("a", 0, 9);
  load_checkpoint(folder / "run", store, {.metrics = resumed});
  resumed.record("a", 4, 2);
  CHECK(logged(folder) == "a0=1 a1=1 a4=2");
}

TEST_CASE("resuming with many names writes few files") {
  const TemporaryFolder folder;
  for (const int value : {1, 2}) {
    Metrics metrics = logging_to(folder);
    for (int step = value; step < 4; ++step) {
      for (int name = 0; name < 100; ++name) metrics.record(fmt::format("{}/", name), step, value);
    }
    if (value == 2) CHECK(logged(folder, "99/") == "99/1=1 99/2=2 99/3=2");
  }
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) < 20);
}

TEST_CASE("a log that was cut short anywhere keeps its whole records") {
  const TemporaryFolder folder;
  logging_to(folder).record("a", 0, 1);
  const std::string whole = read_file(files_named(folder, "tfevents")[0]);
  const std::string record = detail::event_record({"a", 1, 5, 0});
  for (std::size_t size = 0; size < record.size(); size += 5) {
    write_file(files_named(folder, "tfevents")[0], whole + record.substr(0, size));
    logging_to(folder).record("a", 2, 3);
    CHECK(logged(folder) == "a0=1 a2=3");
  }
}

TEST_CASE("threads and several Metrics may share a log") {
  const TemporaryFolder folder;
  {
    const auto record_from = [](Metrics metrics, int first) {
      for (int step = first; step < 60; step += 2) metrics.record("a", step, 1);
    };
    const Metrics one = logging_to(folder);
    const Metrics other = logging_to(folder);
    const std::jthread odd(record_from, one, 1);
    record_from(other, 0);
  }
  std::string expected = "a0=1";
  for (int step = 1; step < 60; ++step) expected += fmt::format(" a{}=1", step);
  CHECK(logged(folder) == expected);
}

TEST_CASE("a folder that cannot be logged to is refused") {
  const TemporaryFolder folder;
  write_file(folder / "file", "");
  CHECK_REFUSED(Metrics().log_to_tensorboard(folder / "file"), "file: cannot be a folder");
  const Metrics parent = logging_to(folder);
  if (fork() == 0) _exit(throws_naming([&] { logging_to(folder); }, {"another process"}) ? 0 : 1);
  int status = -1;
  wait(&status);
  CHECK(status == 0);
}

}  // namespace
}  // namespace spool::testing
