#include <spool/safetensors.h>

#include <algorithm>
#include <filesystem>

#include "tests/examples/workspace.h"

using namespace spool;
using namespace spool::testing;

namespace {

void check_thread_counts(const Workspace& space, const std::string& flags) {
  for (const char* threads : {"1", "2", "4"}) {
    space.train(flags + " --threads " + threads + " --save-weights " + threads);
  }
  CHECK(space.have_same_bytes("1", "2"));
  CHECK(space.have_same_bytes("1", "4"));
}

}  // namespace

TEST_CASE("inception reports its progress, its files and its accuracy") {
  const Workspace space;
  const Finished run = space.train("--epochs 2 --batch-size 4");
  INFO(run.output);
  for (const char* words : {"go to runs/inception\n", "step 6/6  loss ", "images/s", "epoch 2: "}) {
    CHECK(run.output.find(words) != std::string::npos);
  }
  CHECK(run.last_line().starts_with("test accuracy "));
  CHECK(run.last_line().size() == std::string("test accuracy 0.9232").size());
  const std::string table = space.read("runs/inception/metrics.csv");
  CHECK(table.starts_with("step,test/accuracy,train/loss\n1,,"));
  CHECK(std::ranges::count(table, '\n') == 7);
  CHECK(space.read("runs/inception/curves.svg").starts_with("<svg"));
  CHECK(std::ranges::count(space.read("runs/inception/confusion.csv"), '\n') == 11);
  CHECK(std::distance(std::filesystem::directory_iterator(space.path("")), {}) == 2);
}

TEST_CASE("inception learns" * doctest::test_suite("full size")) {
  const Workspace space(64);
  CHECK(space.train("--epochs 8 --batch-size 16").last_line() == "test accuracy 1.0000");
  const std::string confusion = space.read("runs/inception/confusion.csv");
  CHECK(confusion.find("\nT-shirt/top,2,0,0,0,0,0,0,0,0,0\nTrouser,0,2,0,") != std::string::npos);
}

TEST_CASE("inception's weights depend on the seed and on --augment, but not on the threads") {
  const Workspace space;
  check_thread_counts(space, "--steps 2");
  space.train("--steps 2 --seed 1 --save-weights seeded");
  space.train("--steps 2 --augment --save-weights augmented");
  CHECK(!space.have_same_bytes("1", "seeded"));
  CHECK(!space.have_same_bytes("1", "augmented"));
}

TEST_CASE("inception's weights do not depend on the threads at full size" *
          doctest::test_suite("full size")) {
  check_thread_counts(Workspace(128, 28), "--steps 2");
}

TEST_CASE("inception stopped mid-epoch and resumed ends as an unbroken run does") {
  const Workspace space;
  const std::string flags = "--epochs 2 --batch-size 4 --augment ";
  space.train(flags + "--save-weights unbroken --output first");
  space.train(flags + "--steps 2 --checkpoint run");
  space.train(flags + "--resume run --checkpoint run --save-weights resumed --output second");
  CHECK(space.have_same_bytes("unbroken", "resumed"));
  CHECK(space.have_same_bytes("first/metrics.csv", "second/metrics.csv"));
  // The last epoch's checkpoint is the finished run.
  space.train(flags + "--resume run --save-weights again");
  CHECK(space.have_same_bytes("unbroken", "again"));
}

TEST_CASE("inception resumes with or without --eager, which changes only rounding") {
  const Workspace space(12, 11);
  const std::string flags = "--epochs 1 --batch-size 4 ";
  space.train(flags + "--checkpoint compiled");
  space.train(flags + "--eager --steps 1 --checkpoint mixed");
  space.train(flags + "--resume mixed --checkpoint mixed");
  const auto losses = [&](const char* checkpoint) {
    return load_safetensors(space.path(checkpoint)).at("metrics/train/loss");
  };
  CHECK(is_close(losses("mixed"), losses("compiled"), {1e-2, 0}));
}

TEST_CASE("inception stops and saves at the first test that reaches --until") {
  const Workspace space(32, 8);
  const std::string flags = "--net plain --epochs 50 --batch-size 8 --until 1 ";
  const Finished run = space.train(flags + "--checkpoint run --save-weights weights");
  INFO(run.output);
  const auto step = load_safetensors(space.path("run")).at("optimizer/0/steps").item<int64_t>();
  CHECK(step < 200);
  CHECK(run.output.substr(run.output.find(": accuracy 1.0000")) ==
        ": accuracy 1.0000\nreached --until at step " + std::to_string(step) +
            "\ntest accuracy 1.0000\n");

  space.train(flags + "--resume run --save-weights resumed --output second");
  CHECK(space.have_same_bytes("weights", "resumed"));
  CHECK(space.have_same_bytes("runs/inception/metrics.csv", "second/metrics.csv"));
}

TEST_CASE("inception saves, and says so, when it never reaches --until") {
  Workspace space;
  space.write("data/t10k-images-idx3-ubyte", idx_file({4, 7, 7}, std::string(196, 'a')));
  const Finished run = space.start("--epochs 2 --until 0.6 --save-weights weights").wait();
  INFO(run.output);
  CHECK(run.status == 3);
  CHECK(run.output.find("never reached --until, by step 2\n") != std::string::npos);
  CHECK(!load_safetensors(space.path("weights")).empty());
}

TEST_CASE("inception with --mirror-test gives an image and its mirror image the same class") {
  // Class 0 is bright on the left and class 1 on the right, so only mirroring confuses them.
  std::string pixels;
  for (int i = 0; i < 4 * 64; ++i) pixels += i % 8 / 4 == i / 64 % 2 ? '\xff' : '\0';
  Workspace space(4, 8);
  space.write("data/train-images-idx3-ubyte", idx_file({4, 8, 8}, pixels));
  space.write("data/t10k-images-idx3-ubyte", idx_file({4, 8, 8}, pixels));
  CHECK(space.train("--net plain --epochs 20 --checkpoint run").last_line() ==
        "test accuracy 1.0000");
  CHECK(space.train("--net plain --epochs 20 --resume run --mirror-test").last_line() ==
        "test accuracy 0.5000");
  space.check_refused("--epochs 20 --resume run", {"--net was plain"});
}

TEST_CASE("inception writes a checkpoint on Ctrl-C") {
  const Workspace space(10'000);
  const std::string flags = "--batch-size 2 --threads 1 ";
  Process process = space.start(flags + "--checkpoint run");
  process.read_until("loss");
  process.interrupt();
  const Finished run = process.wait();
  REQUIRE_MESSAGE(run.status == 130, run.output);

  const auto step = load_safetensors(space.path("run")).at("optimizer/0/steps").item<int64_t>();
  CHECK(run.last_line() ==
        "interrupted at step " + std::to_string(step) + "; carry on with --resume run");
  const std::string until = flags + "--steps " + std::to_string(step + 1);
  space.train(until + " --resume run --save-weights resumed");
  space.train(until + " --save-weights unbroken");
  CHECK(space.have_same_bytes("unbroken", "resumed"));
}

TEST_CASE("inception writes a checkpoint when its terminal closes") {
  const Workspace space(10'000);
  Process process = space.start("--batch-size 2 --threads 1 --checkpoint run");
  process.read_until("loss");
  process.interrupt(SIGHUP);
  process.interrupt(SIGHUP);
  const Finished run = process.wait();
  REQUIRE_MESSAGE(run.status == 130, run.output);
  CHECK(load_safetensors(space.path("run")).at("optimizer/0/steps").item() > 0);
}

TEST_CASE("inception refuses outputs that would replace earlier work, an input or each other") {
  namespace fs = std::filesystem;
  Workspace space;
  space.train("--steps 1 --checkpoint run --save-weights weights");
  fs::copy_file(space.path("run"), space.path("copy"));
  fs::create_symlink("run", space.path("link"));
  fs::create_hard_link(space.path("run"), space.path("hard"));
  fs::create_symlink("new", space.path("dangling"));
  fs::create_directory_symlink(".", space.path("here"));

  space.check_refused("--checkpoint run", {"--checkpoint run", "exists", "--resume"});
  space.check_refused("--checkpoint link", {"exists"});
  space.check_refused("--resume run --checkpoint copy", {"exists"});
  space.check_refused("--save-weights weights", {"--save-weights weights", "exists"});
  space.check_refused("--resume run --save-weights copy", {"exists"});
  for (const std::string name : {"run", "link", "hard", "data/../run"}) {
    space.check_refused("--resume run --save-weights " + name, {"same file as --resume"});
  }
  for (const std::string name : {"new", "./new", "dangling", "here/new"}) {
    space.check_refused("--checkpoint new --save-weights " + name, {"same file as --checkpoint"});
  }
  space.check_refused("--checkpoint out/curves.svg --output here/out", {"same file"});
  space.check_refused("--checkpoint fresh --output fresh/out", {"--checkpoint", "folder"});
  space.check_refused("--save-weights data/t10k-labels-idx1-ubyte", {"same file as --data"});
  fs::create_directories(space.path("blocked/confusion.csv"));
  space.check_refused("--output blocked", {"confusion.csv"});
  fs::create_symlink("missing/file", space.path("astray"));
  space.check_refused("--checkpoint astray", {"--checkpoint", "does not exist"});
  CHECK(space.have_same_bytes("run", "copy"));

  space.train("--resume link --checkpoint here/run --save-weights weights");
  CHECK(!space.have_same_bytes("run", "copy"));
}

TEST_CASE("inception refuses to resume a different run") {
  Workspace space;
  space.train("--steps 2 --checkpoint run --save-weights weights");
  space.check_refused("--resume run --epochs 5 --batch-size 2 --seed 010 --augment",
                      {"--epochs was 3", "--batch-size was 128",
                       "--seed was 0 when it was saved, but is now 10", "--augment was off"});
  space.check_refused("--resume run --precision bf16", {"precision was f32"});
  space.check_refused("--resume run --steps 1", {"at step 2", "--steps"});
  space.check_refused("--resume weights", {"weights", "not a checkpoint"});
  space.check_refused("--resume absent", {"absent"});
  space.check_refused("--resume ''", {"--resume"});
  space.write("cut", space.read("run").substr(0, 100'000));
  space.check_refused("--resume cut", {"cut", "truncated"});
  space.write_part("train", 10, 7);
  space.check_refused("--resume run", {"--data was"});
}

TEST_CASE("inception says what to do about missing or damaged data") {
  Workspace space;
  const auto check = [&](const std::string& name, const std::string& bytes, const char* cause) {
    const std::string good = space.read(name);
    space.write(name, bytes);
    space.check_refused("", {name, cause, "dataset-fashion-mnist", "--data"});
    space.write(name, good);
  };
  const std::string images = "data/train-images-idx3-ubyte";
  const std::string labels = "data/t10k-labels-idx1-ubyte";
  check(images, space.read(images).substr(0, 100), "truncated");
  check(images, space.read(labels), "should hold u8 images");
  check(images, idx_file({10, 1, 1}, "0123456789"), "at least 7 pixels");
  check(labels, "<html>404 Not Found</html>", "IDX");
  check(labels, idx_file({2}, "\1\1"), "2 labels for 4 images");
  check(labels, idx_file({4}, "\1\1\1\12"), "label 10");
  std::filesystem::remove(space.path(labels));
  space.check_refused("", {labels, "no such file", "dataset-fashion-mnist", "--data"});
}

TEST_CASE("inception refuses bad flags before it trains") {
  Workspace space;
  space.check_refused("--epoch 3", {"--epoch", "--help"});
  space.check_refused("--epochs 0", {"--epochs", "0"});
  space.check_refused("--batch-size many", {"--batch-size", "many"});
  for (const std::string accuracy : {"93.7", "0", "nan", "0.9x", "''"}) {
    space.check_refused("--until " + accuracy, {"--until"});
  }
  space.check_refused("--net vgg", {"--net", "vgg"});
  space.check_refused("--net plain", {"at least 8 pixels"});
  space.check_refused("--threads -1", {"--threads", "-1"});
  space.check_refused("--save-weights missing/file", {"--save-weights", "missing"});
  space.check_refused("--checkpoint data", {"--checkpoint", "not the name of a file"});
  space.write("file", "");
  space.check_refused("--output file", {"--output", "file"});

  const auto run = [](const std::string& flags) {
    return Process("inception " + flags, ".").wait();
  };
  CHECK(run("--device tpu").output.find("'tpu'") != std::string::npos);
  const Finished help = run("--help");
  CHECK(help.status == 0);
  for (const char* flag : {"--data", "--epochs", "--steps", "--batch-size", "--seed", "--threads",
                           "--device", "--augment", "--save-weights", "--checkpoint", "--resume"}) {
    CHECK(help.output.find(flag) != std::string::npos);
  }
}
