#include "io/disk/input.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <zlib.h>

#include <algorithm>

namespace spool::detail {
namespace {

constexpr std::string_view cannot_read = "cannot be read";

void check_not_truncated(const Input& input, std::string_view what, int64_t needed, int64_t found) {
  if (found < needed) {
    fail(input.name(), "is truncated: {} needs {} bytes, but only {} are left", what, needed,
         found);
  }
}

}  // namespace

void Input::require(int64_t bytes, std::string_view what) {
  check_not_truncated(*this, what, bytes, available(bytes));
}

void Input::read(void* destination, int64_t bytes, std::string_view what) {
  check_not_truncated(*this, what, bytes, read_up_to(static_cast<char*>(destination), bytes));
}

std::string Input::read_string(int64_t bytes, std::string_view what) {
  require(bytes, what);
  std::string text(bytes, '\0');
  read(text.data(), bytes, what);
  return text;
}

bool Input::at_end() { return skip(1) == 0; }

std::string Input::head(int64_t bytes) {
  rewind();
  std::string text(bytes, '\0');
  text.resize(read_up_to(text.data(), bytes));
  rewind();
  return text;
}

int64_t Input::available(int64_t wanted) {
  constexpr int64_t most_on_trust = int64_t{64} << 20;
  if (wanted <= most_on_trust) return wanted;
  const int64_t start = position_;
  const int64_t found = skip(wanted);
  rewind();
  skip(start);
  return found;
}

int64_t Input::read_up_to(char* destination, int64_t bytes) {
  // zlib counts in int.
  constexpr int64_t most_at_once = int64_t{1} << 30;
  int64_t done = 0;
  while (done < bytes) {
    const int64_t count = read_some(destination + done, std::min(bytes - done, most_at_once));
    if (count == 0) break;
    done += count;
    position_ += count;
  }
  return done;
}

int64_t Input::skip(int64_t bytes) {
  std::string buffer(std::min<int64_t>(bytes, 1 << 16), '\0');
  int64_t done = 0;
  while (const int64_t count =
             read_up_to(buffer.data(), std::min<int64_t>(bytes - done, std::ssize(buffer)))) {
    done += count;
  }
  return done;
}

void Input::rewind() {
  restart();
  position_ = 0;
}

InputFile::InputFile(const std::string& path) : Input(path) {
  check_path(path);
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  file_ = Descriptor(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  struct stat status = {};
  if (!file_.is_open() || ::fstat(file_.get(), &status) != 0) fail_with_errno(path, cannot_read);
  if (!S_ISREG(status.st_mode)) {
    fail(path, "is {}, not a regular file",
         S_ISDIR(status.st_mode) ? "a folder" : "a pipe or a device");
  }
  size_ = status.st_size;
}

Descriptor InputFile::duplicate() const {
  Descriptor copy(::fcntl(file_.get(), F_DUPFD_CLOEXEC, 0));
  if (!copy.is_open()) fail_with_errno(name(), cannot_read);
  return copy;
}

int64_t InputFile::available(int64_t wanted) { return std::min(wanted, size_ - position()); }

int64_t InputFile::read_some(char* destination, int64_t bytes) {
  while (true) {
    const ssize_t count = ::pread(file_.get(), destination, bytes, position());
    if (count > 0 && checksum)
      checksum = checksum_of({destination, destination + count}, *checksum);
    if (count >= 0) return count;
    if (errno != EINTR) fail_with_errno(name(), cannot_read);
  }
}

uint32_t checksum_of(std::string_view bytes, uint32_t before) {
  // zlib starts afresh at a null pointer.
  if (bytes.empty()) return before;
  return crc32_z(before, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

std::string in_quotes(std::string_view text) {
  constexpr std::size_t longest = 200;
  std::string shown(text.substr(0, longest));
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' ' || c == 0x7F; }, '?');
  return '\'' + shown + (text.size() > longest ? "...'" : "'");
}

}  // namespace spool::detail
