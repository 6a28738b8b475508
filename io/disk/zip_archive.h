// Zip archives, through libzip.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "io/disk/input.h"

struct zip;

namespace spool::detail {

using ZipArchive = std::unique_ptr<zip, void (*)(zip*)>;

class ZipReader {
 public:
  /// `file` must start like a zip archive.
  explicit ZipReader(const InputFile& file);

  /// Of the members, in the archive's order.
  const std::vector<std::string>& names() const { return names_; }
  std::string comment() const;
  /// One member's bytes, valid while the reader is. Its failures name `subject`.
  std::unique_ptr<Input> open(std::size_t index, std::string subject) const;

 private:
  ZipArchive archive_;
  std::vector<std::string> names_;
};

struct ZipMember {
  std::string name;
  /// Its bytes, in pieces.
  std::vector<std::string_view> parts;
};

/// Atomic. Equal arguments give equal bytes.
void write_zip(const std::string& path, const std::vector<ZipMember>& members, bool compress,
               const std::string& comment = {});

}  // namespace spool::detail
