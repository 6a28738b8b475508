// POSIX file descriptors and their errors.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "core/fail.h"

namespace spool::detail {

/// Owns a file descriptor; a negative one stands for none.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (is_open()) ::close(number_);
  }

  bool is_open() const { return number_ >= 0; }
  int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }

 private:
  int number_;
};

/// Throws "path: problem: what errno says".
[[noreturn]] inline void fail_with_errno(std::string_view path, std::string_view problem) {
  fail(path, "{}: {}", problem, std::generic_category().message(errno));
}

/// The system would end a path at a NUL byte, and so reach another file.
inline void check_path(const std::string& path) {
  if (path.empty()) fail("path", "it is empty; give a file's name");
  if (path.find('\0') != std::string::npos) fail(path.c_str(), "the path goes on after a NUL byte");
}

}  // namespace spool::detail
