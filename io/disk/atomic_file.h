// Replaces a file all at once: whatever fails, and whenever the process or the machine dies, the
// path holds either the old bytes or the new ones.
#pragma once

#include <string>
#include <string_view>

#include "io/disk/descriptor.h"

namespace spool::detail {

/// Writes to a temporary file beside the target, and removes that unless `commit` is reached. An
/// existing file keeps its permissions, and a symbolic link is followed. A device, a pipe or an
/// open descriptor such as /dev/stdout cannot be replaced, so it is appended to. Every failure
/// throws in the name of `path`.
class SPOOL_API AtomicFile {
 public:
  explicit AtomicFile(const std::string& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes);
  /// Returns once the new file is in place and on the disk.
  void commit();

 private:
  void create_temporary(unsigned permissions);

  std::string path_;
  std::string target_;     ///< `path_` with its links followed.
  std::string temporary_;  ///< Empty when there is none to remove.
  Descriptor file_;
};

/// The same for bytes that are all at hand.
SPOOL_API void write_atomically(const std::string& path, std::string_view bytes);

}  // namespace spool::detail
