// Runs a built program as a user would.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <cstdio>
#include <string>

namespace spool::testing {

struct Finished {
  int status;          ///< As a shell reports it.
  std::string output;  ///< Both stdout and stderr.

  std::string last_line() const;
};

class Process {
 public:
  /// Starts bin/`command` of the build in `folder`. A shell splits the arguments.
  Process(const std::string& command, const std::string& folder);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  /// Kills the program if it has not been waited for.
  ~Process();

  /// Returns once the program has printed `text`, or has ended.
  void read_until(const std::string& text);
  void interrupt(int signal = SIGINT) const;
  Finished wait();

 private:
  pid_t id_ = 0;
  std::FILE* pipe_ = nullptr;
  std::string output_;
};

}  // namespace spool::testing
