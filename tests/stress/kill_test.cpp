#include <spool/spool.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "tests/support/check.h"
#include "tests/support/dice.h"
#include "tests/support/paths.h"

namespace spool::testing {
namespace {

/// Every weight equals the number of steps taken, so a file that mixes two saves shows.
struct CountingRun {
  ParameterStore store;
  Parameter first = store.root().parameter("first", 20'000, Init::constant(0));
  Parameter last = store.root().parameter("last", 20'000, Init::constant(0));
  SGD optimizer{{.learning_rate = 1}};
  CheckpointOptions parts{.optimizers = {optimizer}};

  /// Writes a byte to `ready` first.
  [[noreturn]] void save_for_ever(const std::string& path, int ready) noexcept {
    Gradients gradients;
    gradients.set(first, full_like(first.value(), -1));
    gradients.set(last, gradients[first]);
    const pid_t parent = getppid();
    if (write(ready, "!", 1) != 1) _exit(1);
    while (getppid() == parent) {
      optimizer.step(gradients);
      save_checkpoint(path, store, parts);
    }
    _exit(1);
  }
};

void kill_while_saving(CountingRun& run, const std::string& path, int64_t microseconds) {
  std::array<int, 2> ends{};
  REQUIRE(pipe(ends.data()) == 0);
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (child == 0) run.save_for_ever(path, ends[1]);
  close(ends[1]);
  char ready = 0;
  CHECK(read(ends[0], &ready, 1) == 1);
  close(ends[0]);
  usleep(microseconds);
  kill(child, SIGKILL);
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK((WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
}

int64_t files_beside(const std::filesystem::path& path) {
  return std::distance(std::filesystem::directory_iterator(path.parent_path()), {}) - 1;
}

TEST_CASE(
    "a checkpoint loads whole after each of 200 kills at random moments, and no litter grows") {
  // A forked child has none of its parent's worker threads.
  set_num_threads(1);
  const TemporaryFolder folder;
  const std::string path = folder / "run";
  CountingRun run;
  save_checkpoint(path, run.store, run.parts);
  Dice dice(1);
  int64_t kills_that_left_a_file = 0;
  for (int kills = 0; kills < 200; ++kills) {
    const int64_t steps_before = run.optimizer.steps();
    kill_while_saving(run, path, dice.between(0, 8000));
    CHECK(files_beside(path) <= 1);
    kills_that_left_a_file += files_beside(path);
    load_checkpoint(path, run.store, run.parts);
    CHECK(run.optimizer.steps() >= steps_before);
    for (const auto& [name, value] : run.store.values()) {
      CHECK(has_same_bits(value, full_like(value, run.optimizer.steps())));
    }
  }
  set_num_threads(0);

  CHECK(kills_that_left_a_file > 1);
  save_checkpoint(path, run.store, run.parts);
  CHECK(files_beside(path) == 0);
}

}  // namespace
}  // namespace spool::testing
