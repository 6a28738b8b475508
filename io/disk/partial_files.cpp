#include "io/disk/partial_files.h"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <array>
#include <atomic>
#include <ctime>
#include <memory>

namespace spool::detail {
namespace {

constexpr std::string_view partial_prefix = "spool-";
constexpr std::string_view partial_suffix = ".partial";

/// Marks the files of processes that share this kernel, in whichever container.
std::string local_partial_prefix() {
  const Descriptor boot_id(::open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC));
  std::array<char, 8> digits = {};
  if (::read(boot_id.get(), digits.data(), digits.size()) != std::ssize(digits)) digits.fill('0');
  return fmt::format("{}{}-", partial_prefix, std::string_view(digits.data(), digits.size()));
}

bool is_partial_name(std::string_view name) {
  return name.starts_with(partial_prefix) &&
         name.substr(std::min(name.find_first_not_of("0123456789abcdef-", partial_prefix.size()),
                              name.size())) == partial_suffix;
}

void remove_if_abandoned(const std::string& path, bool is_local) {
  // A network file system may hide the locks of other machines.
  constexpr int longest_pause_in_seconds = 3600;
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  struct stat locked = {};
  struct stat named = {};
  if (::flock(file.get(), LOCK_SH | LOCK_NB) == 0 && ::fstat(file.get(), &locked) == 0 &&
      ::lstat(path.c_str(), &named) == 0 && named.st_ino == locked.st_ino &&
      (is_local || std::time(nullptr) - locked.st_mtime > longest_pause_in_seconds)) {
    ::unlink(path.c_str());
  }
}

}  // namespace

std::string new_partial_name() {
  static std::atomic<uint64_t> serial = 0;
  return fmt::format("{}{}-{}{}", local_partial_prefix(), ::getpid(), serial++, partial_suffix);
}

bool claim_partial(const Descriptor& file) {
  // Where locks do not work, nothing is removed either.
  if (::flock(file.get(), LOCK_EX | LOCK_NB) != 0) return errno != EWOULDBLOCK;
  struct stat status = {};
  return ::fstat(file.get(), &status) != 0 || status.st_nlink > 0;
}

void remove_abandoned_partials(const std::string& folder) {
  // Listing a large folder at every save would make filling it take quadratic time.
  constexpr int64_t names_per_save = 256;
  thread_local std::array<int64_t, 61> rests_by_hash = {};
  int64_t& saves_to_pass = rests_by_hash[std::hash<std::string>()(folder) % rests_by_hash.size()];
  if (saves_to_pass-- > 0) return;

  const std::unique_ptr<DIR, int (*)(DIR*)> listing(::opendir(folder.c_str()), ::closedir);
  if (!listing) return;
  int64_t names = 0;
  for (; const dirent* entry = ::readdir(listing.get()); ++names) {
    const std::string_view name = entry->d_name;
    if (!is_partial_name(name)) continue;
    remove_if_abandoned(folder + entry->d_name, name.starts_with(local_partial_prefix()));
  }
  saves_to_pass = names / names_per_save;
}

}  // namespace spool::detail
