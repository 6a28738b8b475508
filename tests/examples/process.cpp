#include "tests/examples/process.h"

#include <doctest/doctest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <utility>

#include "tests/support/paths.h"

namespace spool::testing {

std::string Finished::last_line() const {
  const std::string text = output.substr(0, output.find_last_not_of('\n') + 1);
  return text.substr(text.rfind('\n') + 1);
}

Process::Process(const std::string& command, const std::string& folder) {
  const std::string script =
      "cd '" + folder + "' && exec 2>&1 '" + build_path("bin") + "'/" + command;
  std::array<int, 2> ends{};
  REQUIRE(pipe(ends.data()) == 0);
  id_ = fork();
  if (id_ == 0) {
    std::signal(SIGHUP, SIG_DFL);  // The tests may be running under nohup.
    dup2(ends[1], STDOUT_FILENO);
    execl("/bin/sh", "sh", "-c", script.c_str(), nullptr);
    _exit(127);
  }
  REQUIRE(id_ > 0);
  close(ends[1]);
  pipe_ = fdopen(ends[0], "r");
}

Process::~Process() {
  if (id_ > 0) {
    kill(id_, SIGKILL);
    waitpid(id_, nullptr, 0);
  }
  std::fclose(pipe_);
}

void Process::read_until(const std::string& text) {
  while (text.empty() || !output_.ends_with(text)) {
    const int letter = std::fgetc(pipe_);
    if (letter == EOF) return;
    output_ += static_cast<char>(letter);
  }
}

void Process::interrupt(int signal) const { kill(id_, signal); }

Finished Process::wait() {
  read_until("");
  int status = 0;
  waitpid(std::exchange(id_, 0), &status, 0);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), output_};
}

}  // namespace spool::testing
