#include "io/disk/atomic_file.h"

#include <fcntl.h>
#include <poll.h>
#include <spool/writable.h>
#include <sys/stat.h>

#include <cstdio>
#include <filesystem>

#include "io/disk/partial_files.h"

namespace spool::detail {
namespace {

constexpr std::string_view cannot_write = "cannot be written";

/// With its final slash.
std::string folder_of(const std::string& path) {
  const std::size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

/// Empty if there is no such file.
std::string real_path(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::canonical(path, ignored);
}

/// Whether `path` is one of the links by which a process's open files are known.
bool names_descriptor(const std::string& path) {
  const std::string folder = real_path(folder_of(path));
  return folder.starts_with("/proc/") && folder.ends_with("/fd");
}

/// Unlike realpath, this also follows a link to a file that does not exist yet, and stops at a
/// descriptor's.
std::string follow_links(const std::string& path) {
  constexpr int most_links = 40;
  std::string target = path;
  for (int link = 0; link < most_links; ++link) {
    std::error_code is_no_link;
    const std::string next = std::filesystem::read_symlink(target, is_no_link);
    if (is_no_link || names_descriptor(target)) return target;
    target = next.front() == '/' ? next : folder_of(target).append(next);
  }
  fail(path, "{}: it leads through more than {} symbolic links", cannot_write, most_links);
}

/// For what is written in place. A descriptor of our own is shared and not opened afresh, so that
/// what the program writes to it next comes after the save.
Descriptor open_at_end(const std::string& path) {
  if (!names_descriptor(path) ||
      !real_path(folder_of(path)).starts_with(real_path("/proc/self") + '/')) {
    return Descriptor(::open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  }
  std::fflush(stdout);
  const int number = std::stoi(path.substr(path.rfind('/') + 1));
  if ((::fcntl(number, F_GETFL) & O_ACCMODE) == O_RDONLY) {
    errno = EBADF;
    return Descriptor();
  }
  ::lseek(number, 0, SEEK_END);
  return Descriptor(::fcntl(number, F_DUPFD_CLOEXEC, 0));
}

/// Some file systems cannot sync, and say so with EINVAL.
bool sync_to_disk(const Descriptor& file) { return ::fsync(file.get()) == 0 || errno == EINVAL; }

/// Only root may give a file away, and some file systems have no permissions. Neither is a reason
/// to lose the data.
void try_to_copy_permissions(const struct stat& old, const Descriptor& file) {
  const bool same_group = ::fchown(file.get(), old.st_uid, old.st_gid) == 0 ||
                          ::fchown(file.get(), static_cast<uid_t>(-1), old.st_gid) == 0;
  ::fchmod(file.get(), old.st_mode & (same_group ? 0777 : 0707));
}

}  // namespace

AtomicFile::AtomicFile(const std::string& path) : path_(path) {
  check_path(path);
  struct stat old = {};
  const bool exists = ::stat(path.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) fail_with_errno(path, cannot_write);
  target_ = follow_links(path);
  if (exists && (!S_ISREG(old.st_mode) || names_descriptor(target_))) {
    file_ = open_at_end(target_);
    // A device that takes no data says so even of none.
    if (!file_.is_open() || (S_ISCHR(old.st_mode) && ::write(file_.get(), "", 0) != 0)) {
      fail_with_errno(path, cannot_write);
    }
    return;
  }
  // A rename would override the protection of a read-only file.
  if (exists && ::access(path.c_str(), W_OK) != 0) fail_with_errno(path, cannot_write);
  create_temporary(exists ? 0600 : 0666);
  if (exists) try_to_copy_permissions(old, file_);
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void AtomicFile::create_temporary(unsigned permissions) {
  const std::string folder = folder_of(target_);
  remove_abandoned_partials(folder);
  while (!file_.is_open() || !claim_partial(file_)) {
    temporary_ = folder + new_partial_name();
    file_ = Descriptor(
        ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, permissions));
    if (file_.is_open() || errno == EEXIST) continue;
    if (errno == ENOENT) fail(path_, "{}: the folder {} does not exist", cannot_write, folder);
    fail_with_errno(path_, cannot_write);
  }
}

void AtomicFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(file_.get(), bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd room = {file_.get(), POLLOUT, 0};
      ::poll(&room, 1, -1);
    } else if (errno != EINTR) {
      fail_with_errno(path_, cannot_write);
    }
  }
}

void AtomicFile::commit() {
  // A network file system may report a full disk as late as a close. Closing a copy keeps the lock.
  if (!sync_to_disk(file_) || ::close(::fcntl(file_.get(), F_DUPFD_CLOEXEC, 0)) != 0) {
    fail_with_errno(path_, cannot_write);
  }
  if (temporary_.empty()) return;
  if (std::rename(temporary_.c_str(), target_.c_str()) != 0) fail_with_errno(path_, cannot_write);
  temporary_.clear();
  file_ = Descriptor();
  // A folder that may be written but not read cannot be opened, and so cannot be synced.
  const Descriptor folder(::open(folder_of(target_).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder.is_open() && !sync_to_disk(folder)) {
    fail_with_errno(path_, "was written, but may not survive a power cut");
  }
}

void write_atomically(const std::string& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

}  // namespace spool::detail

void spool::check_writable(const std::string& path) {
  // Opening a pipe would wait for its reader, and closing it would end that reader's input.
  std::error_code ignored;
  if (std::filesystem::is_fifo(path, ignored) && ::access(path.c_str(), W_OK) == 0) return;
  const detail::AtomicFile never_committed(path);
}
