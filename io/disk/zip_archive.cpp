#include "io/disk/zip_archive.h"

#include <zip.h>

#include <algorithm>
#include <tuple>

#include "io/disk/atomic_file.h"

namespace spool::detail {
namespace {

using ZipSource = std::unique_ptr<zip_source_t, decltype(&zip_source_free)>;

std::string zip_error_text(int code) {
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  std::string text = zip_error_strerror(&error);
  zip_error_fini(&error);
  return text;
}

zip_stat_t member_status(std::string_view subject, zip_t* archive, std::size_t index) {
  zip_stat_t status;
  if (zip_stat_index(archive, index, 0, &status) != 0) {
    fail(subject, "is damaged: {}", zip_strerror(archive));
  }
  return status;
}

class ZipMemberInput final : public Input {
 public:
  ZipMemberInput(zip_t* archive, std::size_t index, std::string subject)
      : Input(std::move(subject)),
        archive_(archive),
        status_(member_status(name(), archive, index)) {
    if (status_.comp_method != ZIP_CM_STORE && status_.comp_method != ZIP_CM_DEFLATE) {
      fail(name(), "zip compression method {} is not supported; use numpy.savez_compressed",
           status_.comp_method);
    }
    if (status_.encryption_method != ZIP_EM_NONE) fail(name(), "is encrypted; unpack it first");
    open_member();
  }

 private:
  int64_t available(int64_t wanted) override {
    if (status_.comp_method != ZIP_CM_STORE) return Input::available(wanted);
    return std::min(wanted, static_cast<int64_t>(status_.comp_size) - position());
  }

  int64_t read_some(char* destination, int64_t bytes) override {
    const zip_int64_t count = zip_fread(member_.get(), destination, bytes);
    if (count < 0) fail(name(), "is damaged: {}", zip_file_strerror(member_.get()));
    return count;
  }

  void restart() override {
    if (position() != 0) open_member();
  }

  void open_member() {
    member_.reset(zip_fopen_index(archive_, status_.index, 0));
    if (!member_) fail(name(), "is damaged: {}", zip_strerror(archive_));
  }

  zip_t* archive_;
  zip_stat_t status_;
  std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> member_{nullptr, zip_fclose};
};

bool add_member(zip_t* archive, const ZipMember& member, bool compress) {
  std::vector<zip_buffer_fragment_t> fragments;
  for (const std::string_view part : member.parts) {
    // libzip only reads them.
    auto* bytes = reinterpret_cast<zip_uint8_t*>(const_cast<char*>(part.data()));
    if (!part.empty()) fragments.push_back({bytes, part.size()});
  }
  zip_source_t* source = zip_source_buffer_fragment(archive, fragments.data(), fragments.size(), 0);
  if (!source) return false;
  const zip_int64_t index = zip_file_add(archive, member.name.c_str(), source, ZIP_FL_ENC_UTF_8);
  if (index < 0) {
    zip_source_free(source);
    return false;
  }
  // NumPy's choices: zlib's default level, and 1 January 1980 in place of the time.
  constexpr zip_uint32_t level = 6;
  constexpr zip_uint16_t first_date = 1 << 5 | 1;
  return zip_file_set_dostime(archive, index, 0, first_date, 0) == 0 &&
         zip_set_file_compression(archive, index, compress ? ZIP_CM_DEFLATE : ZIP_CM_STORE,
                                  compress ? level : 0) == 0;
}

/// In memory, because libzip would replace a file without syncing it.
ZipSource build_archive(const std::string& path, const std::vector<ZipMember>& members,
                        bool compress, const std::string& comment) {
  ZipSource buffer(zip_source_buffer_create(nullptr, 0, 0, nullptr), zip_source_free);
  zip_t* archive = buffer ? zip_open_from_source(buffer.get(), ZIP_TRUNCATE, nullptr) : nullptr;
  if (!archive) throw OutOfMemory(path, "cannot be written: out of memory");
  zip_source_keep(buffer.get());
  ZipArchive unfinished(archive, zip_discard);
  for (const ZipMember& member : members) {
    // libzip would cut such a name short without a word.
    if (member.name.size() > UINT16_MAX || member.name.find('\0') != std::string::npos) {
      fail(path, "cannot hold {}: a name must be under 64 KiB and have no NUL byte",
           in_quotes(member.name));
    }
    if (!add_member(archive, member, compress)) {
      fail(path, "cannot hold {}: {}; names must be UTF-8", in_quotes(member.name),
           zip_strerror(archive));
    }
  }
  if (zip_set_archive_comment(archive, comment.data(), comment.size()) != 0 ||
      zip_close(archive) != 0) {
    fail(path, "cannot be written: {}", zip_strerror(archive));
  }
  std::ignore = unfinished.release();
  return buffer;
}

bool copy_source(zip_source_t* source, AtomicFile& file) {
  if (zip_source_open(source) != 0) return false;
  std::string chunk(1 << 20, '\0');
  while (true) {
    const zip_int64_t count = zip_source_read(source, chunk.data(), chunk.size());
    if (count <= 0) return count == 0;
    file.write(std::string_view(chunk).substr(0, count));
  }
}

}  // namespace

ZipReader::ZipReader(const InputFile& file) : archive_(nullptr, zip_discard) {
  Descriptor descriptor = file.duplicate();
  int code = ZIP_ER_OK;
  archive_.reset(zip_fdopen(descriptor.get(), 0, &code));
  if (!archive_) {
    fail(file.name(), "is truncated or damaged: the list of members at its end is unreadable ({})",
         zip_error_text(code));
  }
  descriptor.release();
  // Members that overlap could make a small file unpack into any size.
  uint64_t unclaimed = file.size();
  const zip_int64_t count = zip_get_num_entries(archive_.get(), 0);
  for (zip_int64_t index = 0; index < count; ++index) {
    const zip_stat_t status = member_status(file.name(), archive_.get(), index);
    if (status.comp_size > unclaimed) {
      fail(file.name(), "is damaged: its members claim more than its {} bytes", file.size());
    }
    unclaimed -= status.comp_size;
    names_.emplace_back(status.name);
  }
}

std::string ZipReader::comment() const {
  const char* text = zip_get_archive_comment(archive_.get(), nullptr, ZIP_FL_ENC_RAW);
  return text ? text : "";
}

std::unique_ptr<Input> ZipReader::open(std::size_t index, std::string subject) const {
  return std::make_unique<ZipMemberInput>(archive_.get(), index, std::move(subject));
}

void write_zip(const std::string& path, const std::vector<ZipMember>& members, bool compress,
               const std::string& comment) {
  if (members.empty()) {
    // libzip writes nothing here, where other readers need an end record.
    return write_atomically(path, "PK\x05\x06" + std::string(18, '\0'));
  }
  AtomicFile file(path);
  const ZipSource buffer = build_archive(path, members, compress, comment);
  if (!copy_source(buffer.get(), file)) {
    fail(path, "cannot be written: {}", zip_error_strerror(zip_source_error(buffer.get())));
  }
  file.commit();
}

}  // namespace spool::detail
