#include <spool/safetensors.h>

#include <csignal>

#include "tests/examples/workspace.h"

namespace spool::testing {
namespace {

int occurrences(const std::string& text, const std::string& words) {
  int count = 0;
  for (auto at = text.find(words); at != std::string::npos; at = text.find(words, at + 1)) ++count;
  return count;
}

TEST_CASE("inception on three ranks reports as one process does") {
  // The last batch has one image, which leaves two ranks without any.
  Workspace space(5, 11);
  const std::string flags = "--epochs 1 --batch-size 4 --sync-batch-norm ";
  const Finished alone = space.train(flags + "--output alone --checkpoint one");
  space.launch_with("mpirun-local 3 shared-memory");
  const Finished together = space.train(flags + "--output together --checkpoint three");

  INFO(together.output);
  for (const char* once : {"3 ranks", "step 2/2  loss ", "epoch 1: ", "test accuracy"}) {
    CHECK_MESSAGE(occurrences(together.output, once) == 1, once);
  }
  CHECK(occurrences(together.output, "\r") == 0);
  CHECK(together.last_line() == alone.last_line());
  CHECK(space.have_same_bytes("alone/confusion.csv", "together/confusion.csv"));
  const auto losses = [&](const char* checkpoint) {
    return load_safetensors(space.path(checkpoint)).at("metrics/train/loss");
  };
  CHECK(is_close(losses("three"), losses("one"), {1e-4, 0}));
}

TEST_CASE("inception's ranks all stop at --until") {
  Workspace space(32, 8);
  space.launch_with("mpirun-local 2 shared-memory");
  const Finished run = space.train("--net plain --epochs 50 --batch-size 8 --until 1");
  INFO(run.output);
  CHECK(occurrences(run.output, ": accuracy 1.0000\nreached --until") == 1);
  CHECK(occurrences(run.output, "epoch 50") == 0);
}

TEST_CASE("inception saves when one rank is told to stop, and resumes on any number of ranks") {
  Workspace space(10'000, 11);
  const std::string flags = "--batch-size 4 --augment ";
  space.launch_with(
      "mpirun-local 2 shared-memory sh -c 'echo $$ >pid$OMPI_COMM_WORLD_RANK; exec \"$@\"' sh");
  Process job = space.start(flags + "--checkpoint run");
  job.read_until("loss");
  REQUIRE(kill(std::stoi(space.read("pid1")), SIGTERM) == 0);
  const Finished stopped = job.wait();
  REQUIRE_MESSAGE(stopped.status == 130, stopped.output);

  const auto step = load_safetensors(space.path("run")).at("optimizer/0/steps").item<int64_t>();
  const std::string until = flags + "--steps " + std::to_string(step + 2);
  space.train(until + " --resume run --save-weights resumed");
  space.train(until + " --save-weights unbroken");
  CHECK(space.have_same_bytes("unbroken", "resumed"));

  space.launch_with("mpirun-local 3 shared-memory");
  CHECK(space.train(until + " --resume run").last_line().starts_with("test accuracy"));
}

}  // namespace
}  // namespace spool::testing
