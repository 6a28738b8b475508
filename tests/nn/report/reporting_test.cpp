#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <thread>

#include "tests/nn/fixtures.h"

using namespace spool;
using namespace spool::testing;

namespace {

std::string saved_as(void (Metrics::*save)(const std::string&) const, const Metrics& metrics) {
  const TemporaryFolder folder;
  (metrics.*save)(folder / "file");
  return read_file(folder / "file");
}

int occurrences(const std::string& text, const std::string& part) {
  int count = 0;
  for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

void show_last_two_steps(std::FILE* out) {
  ProgressBar progress(10, {.unit = "images", .start = 8, .out = out});
  progress.advance(4, on_device(scalar(0.5F)));
  progress.print("100% {done}");
  progress.advance(4);
}

// What `show_last_two_steps` sends to a terminal of that width.
std::string shown_on_terminal(unsigned short columns) {
  const int screen = posix_openpt(O_RDWR | O_NOCTTY);
  REQUIRE((screen >= 0 && grantpt(screen) == 0 && unlockpt(screen) == 0));
  const winsize size{24, columns, 0, 0};
  ioctl(screen, TIOCSWINSZ, &size);
  std::FILE* out = fdopen(open(ptsname(screen), O_WRONLY | O_NOCTTY), "w");
  REQUIRE(out);
  setenv("TERM", "xterm", 1);
  show_last_two_steps(out);
  std::fclose(out);
  std::string shown;
  for (char letter = 0; read(screen, &letter, 1) == 1;) shown += letter;
  close(screen);
  return shown;
}

}  // namespace

TEST_CASE("metrics make a table with a row for each step") {
  Metrics metrics;
  metrics.record("loss", 10, on_device(scalar(9.0F)));
  metrics.record("loss", 10, 0.25);
  metrics.record("loss", 2, on_device(tensor<float>({1.5})));
  metrics.record("accuracy", 10, NAN);
  CHECK(metrics.at("loss") == std::map<int64_t, double>{{2, 1.5}, {10, 0.25}});
  CHECK(saved_as(&Metrics::save_csv, metrics) == "step,accuracy,loss\n2,,1.5\n10,nan,0.25\n");
}

TEST_CASE("a metric's name stays text") {
  Metrics metrics;
  metrics.record("=1+1", 0, 1);
  metrics.record("a,\"b\"\n", 0, 2);
  metrics.record("<b>Größe & {}\x01", 0, 3);
  CHECK(saved_as(&Metrics::save_csv, metrics) ==
        "step,<b>Größe & {}\x01,'=1+1,\"a,\"\"b\"\"\n\"\n0,3,1,2\n");
  const std::string svg = saved_as(&Metrics::save_svg, metrics);
  CHECK(mentions(svg, ">&lt;b&gt;Größe &amp; {} </text>"));
  CHECK(!mentions(svg, "<b>"));
}

TEST_CASE("curves share a chart by their last name, and put values in their place") {
  Metrics metrics;
  metrics.record("train/loss", 0, 6);
  metrics.record("train/loss", 3, 3);
  metrics.record("train/loss", 4, INFINITY);
  metrics.record("train/loss", 6, 0);
  metrics.record("test/loss", 6, 1);
  metrics.record("test/accuracy", 6, 1);
  const std::string svg = saved_as(&Metrics::save_svg, metrics);
  CHECK(occurrences(svg, "<g ") == 2);
  // From the top left corner to the middle, and after a gap to the bottom right.
  CHECK(mentions(svg, "d='M70.0 40.0L335.0 137.5M600.0 235.0'"));
}

TEST_CASE("curves have finite coordinates whatever the values") {
  CHECK(saved_as(&Metrics::save_svg, {}).ends_with("</svg>\n"));
  for (const double value : {0.0, -3.0, 1e-320, -1e299, 1.7e308, std::nan("")}) {
    Metrics metrics;
    metrics.record("x", 5, value);
    const std::string svg = saved_as(&Metrics::save_svg, metrics);
    CAPTURE(value);
    CHECK(!(mentions(svg, "nan") || mentions(svg, "inf")));
  }
}

TEST_CASE("a long curve is small and keeps its spikes, however many gaps it has") {
  for (const double between : {3.0, std::nan("")}) {
    Metrics metrics;
    for (int step = 0; step <= 60'000; ++step) metrics.record("x", step, step % 2 ? between : 3);
    metrics.record("x", 12'001, 6);
    metrics.record("x", 48'001, 0);
    const std::string svg = saved_as(&Metrics::save_svg, metrics);
    CHECK(svg.size() < 40'000);
    CHECK(mentions(svg, "176.0 40.0"));
    CHECK(mentions(svg, "494.0 235.0"));
  }
}

TEST_CASE("every name lies on the page, above the next chart") {
  Metrics metrics;
  for (int i = 10; i < 40; ++i) metrics.record("layer" + std::to_string(i) + "/norm", 0, i);
  metrics.record(std::string(400, 'w'), 0, 1);
  const std::string svg = saved_as(&Metrics::save_svg, metrics);
  const auto number_before = [&](const std::string& text, const std::string& opening) {
    return std::stod(svg.substr(svg.rfind(opening, svg.find(text)) + opening.size()));
  };
  const double second_chart = number_before(">www", "translate(0 ");
  for (int i = 10; i < 40; ++i) {
    CHECK(number_before(">layer" + std::to_string(i), " y='") < second_chart);
  }
  CHECK(number_before("viewBox", "height='") == second_chart + 280);
  // The title's monospace letters are 0.6 of its size wide.
  CHECK(number_before("viewBox", "width='") > 70 + 400 * 0.6 * 15);
}

TEST_CASE("threads may share metrics and a progress bar") {
  const TemporaryFolder folder;
  std::FILE* out = std::fopen((folder / "log").c_str(), "w");
  REQUIRE(out);
  Metrics metrics;
  {
    ProgressBar progress(8000, {.out = out});
    std::vector<std::thread> threads(4);
    for (int i = 0; i < 4; ++i) {
      threads[i] = std::thread([&, i] {
        for (int step = i; step < 8000; step += 4) {
          metrics.record("loss", step, step);
          progress.advance(1);
          if (step % 1001 == 0) metrics.save_csv(folder / "table");
        }
      });
    }
    for (std::thread& thread : threads) thread.join();
  }
  std::fclose(out);
  CHECK(metrics.at("loss").size() == 8000);
  CHECK(occurrences(read_file(folder / "log"), "step 8000/8000") == 1);
}

TEST_CASE("bad metrics are refused") {
  Metrics metrics;
  CHECK_REFUSED(metrics.record("loss", 0, ones(2)), "'loss'", "[2]", "mean");
  CHECK_REFUSED(metrics.record("loss", -1, 0), "'loss'", "-1");
  CHECK_REFUSED(metrics.record("step", 0, 0), "'step'", "another name");
  CHECK_REFUSED(metrics.record("pr\xE9"
                               "cision",
                               0, 0),
                R"('pr\xE9cision')", "UTF-8");
  CHECK_REFUSED(metrics.at("loss"), "nothing was recorded as 'loss'");
  const TemporaryFolder folder;
  CHECK_REFUSED(metrics.save_csv(folder / "missing/file"), folder / "missing/file");
}

TEST_CASE("progress is plain lines in a file") {
  const TemporaryFolder folder;
  std::FILE* out = std::fopen((folder / "log").c_str(), "w");
  REQUIRE(out);
  show_last_two_steps(out);
  std::fclose(out);
  const std::string log = read_file(folder / "log");
  CAPTURE(log);
  CHECK(log.starts_with("step  9/10  loss 0.5000  "));
  CHECK(mentions(log, " left\n100% {done}\nstep 10/10  "));
  CHECK(occurrences(log, " images/s  ") == 2);
  CHECK(log.ends_with(" in all\n"));
  CHECK(log.find_first_of("\r\x1b") == std::string::npos);
  show_last_two_steps(nullptr);
}

TEST_CASE("the time left counts hours beyond a day") {
  const TemporaryFolder folder;
  std::FILE* out = std::fopen((folder / "log").c_str(), "w");
  REQUIRE(out);
  // Even at a nanosecond a step, these take centuries.
  ProgressBar(INT64_MAX, {.out = out}).advance(1);
  std::fclose(out);
  const std::string log = read_file(folder / "log");
  const std::string left = log.substr(log.rfind("  ") + 2);
  CHECK(std::stoll(left) > 1'000'000);
  CHECK(left.substr(left.find(':')).size() == std::strlen(":59:59 left\n"));
}

TEST_CASE("progress is a bar that fits a terminal") {
  const std::string wide = shown_on_terminal(120);
  CHECK(wide.starts_with("\r[=====================   ] step  9/10"));
  CHECK(mentions(wide, "\n100% {done}\r\n\r[========================] step 10/10"));
  CHECK(shown_on_terminal(11).starts_with("\rstep  9/10\x1b[K"));
}
