// Where readers get their bytes: a file, or a compressed stream inside one.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "io/disk/descriptor.h"

namespace spool::detail {

/// Every failure throws in the name of `name()`. In each call, `what` names the part being read.
class SPOOL_API Input {
 public:
  explicit Input(std::string name) : name_(std::move(name)) {}
  virtual ~Input() = default;

  const std::string& name() const { return name_; }

  /// Refuses a size that the input claims but does not hold. Call it before allocating.
  void require(int64_t bytes, std::string_view what);
  void read(void* destination, int64_t bytes, std::string_view what);
  std::string read_string(int64_t bytes, std::string_view what);
  /// Also makes a decompressor verify its checksum.
  bool at_end();
  /// The first `bytes` bytes, or all there are. Reading then starts again from the beginning.
  std::string head(int64_t bytes);

 protected:
  int64_t position() const { return position_; }
  void seek(int64_t position) { position_ = position; }
  /// How many of the next `wanted` bytes exist. This version finds out by reading them, unless they
  /// are so few that allocating on trust does no harm.
  virtual int64_t available(int64_t wanted);

 private:
  /// At least one byte, unless at the end.
  virtual int64_t read_some(char* destination, int64_t bytes) = 0;
  virtual void restart() = 0;

  int64_t read_up_to(char* destination, int64_t bytes);
  int64_t skip(int64_t bytes);
  void rewind();

  std::string name_;
  int64_t position_ = 0;
};

/// A regular file.
class SPOOL_API InputFile final : public Input {
 public:
  explicit InputFile(const std::string& path);

  int64_t size() const { return size_; }
  using Input::seek;
  /// Another descriptor of the same file, for a library that will close it.
  Descriptor duplicate() const;

  /// Once it is set, each byte that is read is added to it.
  std::optional<uint32_t> checksum;

 private:
  int64_t available(int64_t wanted) override;
  int64_t read_some(char* destination, int64_t bytes) override;
  void restart() override {}

  Descriptor file_;
  int64_t size_ = 0;
};

/// The CRC-32 of some bytes, whose own is `before`, followed by `bytes`.
uint32_t checksum_of(std::string_view bytes, uint32_t before = 0);

/// Text from a file, made fit for a message: in quotes, cut short, and without control characters.
SPOOL_API std::string in_quotes(std::string_view text);

}  // namespace spool::detail
