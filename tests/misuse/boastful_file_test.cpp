// Small files that claim much. Here a large allocation fails, so believing one gives another error.
#include <spool/spool.h>

#include "io/disk/zip_archive.h"
#include "io/npy_format.h"
#include "tests/support/check.h"
#include "tests/support/paths.h"

namespace spool::testing {
namespace {

using namespace std::string_literals;

template <class... Numbers>
std::string little_endian(Numbers... numbers) {
  return (std::string(reinterpret_cast<const char*>(&numbers), sizeof numbers) + ...);
}

std::string npy_with(const std::string& header) {
  return "\x93NUMPY\2\0"s + little_endian(static_cast<uint32_t>(header.size())) + header;
}

std::string safetensors_with(const std::string& header) {
  return little_endian(uint64_t{header.size()}) + header;
}

TEST_CASE("a small file that claims a huge size or deep nesting is refused for what it is") {
  const TemporaryFolder folder;
  const std::string path = folder / "file";
  using Cases = std::map<std::string, std::string>;

  for (const auto& [bytes, cause] :
       Cases{{detail::npy_header({1 << 27}), "truncated"},
             {detail::npy_header({int64_t{1} << 59}), "truncated"},
             {"\x93NUMPY\2\0\xff\xff\xff\xff{"s, "the limit is"},
             {npy_with("{'shape': (4294967296, 4294967296)}"), "too large"},
             {npy_with("{'shape': " + std::string(100'000, '(')), "damaged"}}) {
    const std::string expected = cause;
    write_file(path, bytes);
    CHECK_REFUSED(load_npy(path), expected);
    for (const bool compress : {false, true}) {
      detail::write_zip(path, {{"x.npy", {bytes}}}, compress);
      CHECK_REFUSED(load_npz(path), expected);
    }
  }

  ParameterStore store;
  for (const auto& [bytes, cause] :
       Cases{{little_endian(uint64_t{99'999'999}) + "{}", "truncated"},
             {little_endian(uint64_t{UINT32_MAX}) + "{}", "the limit is"},
             {safetensors_with(
                  R"({"x":{"dtype":"U8","shape":[9000000000],"data_offsets":[0,9000000000]}})"),
              "truncated"},
             {safetensors_with(R"({"x":{"y":)" + std::string(1'000'000, '[')), "nested"}}) {
    const std::string expected = cause;
    write_file(path, bytes);
    CHECK_REFUSED(load_safetensors(path), expected);
    CHECK_REFUSED(load_checkpoint(path, store), expected);
  }

  write_file(path, "\0\0\x0e\1\xff\xff\xff\xff"s);
  CHECK_REFUSED(load_idx(path), "truncated");
  write_file(path, "\0\0\x08\xff"s + std::string(4 * 255, '\xff'));
  CHECK_REFUSED(load_idx(path), "more than 8 dims");

  // A zip64 end record of 2^30 members, its locator, and the plain end record.
  const uint64_t members = uint64_t{1} << 30;
  write_file(
      path, "PK\3\4PK\6\6" +
                little_endian(uint64_t{44}, 45, 0, 0, members, members, 46 * members, uint64_t{0}) +
                "PK\6\7" + little_endian(0, uint64_t{4}, 1) + "PK\5\6" +
                little_endian(0, -1, -1, -1, uint16_t{0}));
  CHECK_REFUSED(load_npz(path), "damaged");
}

}  // namespace
}  // namespace spool::testing
