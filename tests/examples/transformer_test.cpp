#include <doctest/doctest.h>

#include "tests/examples/process.h"
#include "tests/support/paths.h"

namespace spool::testing::characters {
namespace {

/// It has characters of one to four bytes.
const std::string verse = "Grüße, 世界 🙂";

std::string repeated(const std::string& text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

Finished train_on(const std::string& bytes, const std::string& flags = "--steps 100") {
  const TemporaryFolder folder;
  write_file(folder / "a text.txt", bytes);
  return Process(
             "transformer 'a text.txt' --context 16 --width 32 --layers 1 --length 22 "
             "--learning-rate 0.02 " +
                 flags,
             folder.path())
      .wait();
}

/// The held-out loss and the sample.
std::string results_of(const Finished& run) {
  REQUIRE_MESSAGE(run.status == 0, run.output);
  return run.output.substr(run.output.find("held-out loss ") + sizeof "held-out loss");
}

void check_fails(const Finished& run, const std::string& cause) {
  CHECK(run.status == 1);
  CHECK_MESSAGE(run.output.find(cause) != std::string::npos, run.output);
}

TEST_CASE("transformer learns a text, however its lines end, and continues a prompt") {
  const std::string flags = "--steps 100 --prompt Grü --temperature 0";
  const Finished run = train_on(repeated(verse + '\n', 50), flags);
  CHECK(run.output.starts_with("600 characters of 11 kinds"));
  const std::string results = results_of(run);
  CHECK(std::stod(results) < 0.1);  // Guessing by frequency alone gives 2.37.
  CHECK_MESSAGE(results.ends_with("\n\n" + repeated(verse + '\n', 2) + "G\n"), results);
  CHECK(results_of(train_on("\xEF\xBB\xBF" + repeated(verse + "\r\n", 50), flags)) == results);
  CHECK(results_of(train_on(repeated(verse + '\r', 50), flags)) == results);
}

TEST_CASE("transformer's samples follow from the seed, and are whole characters") {
  const auto sample = [](const std::string& seed) {
    const std::string results =
        results_of(train_on(repeated("é世🙂", 50), "--steps 1 --temperature 50 --seed " + seed));
    return results.substr(results.find("\n\n") + 2);
  };
  std::string first = sample("1");
  CHECK(sample("1") == first);
  CHECK(sample("2") != first);
  int count = 0;
  for (const std::string character : {"é", "世", "🙂"}) {
    for (std::size_t at = 0; (at = first.find(character)) != std::string::npos; ++count) {
      first.erase(at, character.size());
    }
  }
  CHECK(count == 23);
  CHECK(first == "\n");
}

TEST_CASE("transformer names what is wrong with its text") {
  const std::string text = repeated(verse + '\n', 50);
  check_fails(train_on(""), "a text.txt: it is empty");
  check_fails(train_on("\xEF\xBB\xBF"), "it is empty");
  check_fails(train_on(repeated("é", 18)), "too short: 18 characters");
  CHECK(train_on(repeated("é", 19), "--steps 1").status == 0);
  check_fails(train_on(text + "caf\xE9 au lait"), "line 51 is not UTF-8");
  check_fails(train_on(text + "\xE4\xB8"), "line 51 is not UTF-8");
  check_fails(train_on(repeated({'a', '\0'}, 99)), "line 1 has a NUL byte");
  check_fails(train_on(text, "--prompt Grün"), "--prompt: character 4 is nowhere in a text.txt");
  check_fails(train_on(text, "--heads 5"), "does not split into 5 equal heads");
  check_fails(Process("transformer missing.txt", "/").wait(), "missing.txt: No such file");
  check_fails(Process("transformer .", "/").wait(), "it is a folder");
}

}  // namespace
}  // namespace spool::testing::characters
