// A safetensors file is a 64-bit length, a JSON header of that length, and the tensors' elements.
#include <fmt/format.h>
#include <spool/safetensors.h>

#include <algorithm>
#include <tuple>

#include "core/tensor_access.h"
#include "io/disk/atomic_file.h"
#include "io/file_kind.h"
#include "io/origin.h"
#include "io/safetensors_header.h"

namespace spool {
namespace detail {
namespace {

constexpr const char* layout_key = "spool_layout";
constexpr const char* checksum_key = "spool_crc32";

// A header that begins so goes on with the checksum of all that follows it in the file. Other
// writers put no space there, so a file that one of them has edited is not taken for damaged.
constexpr std::string_view checksum_opening = R"({"__metadata__": {"spool_crc32":")";
constexpr std::size_t checksum_digits = 8;
constexpr std::size_t checksum_end = checksum_opening.size() + checksum_digits;

std::string checksum_text(uint32_t checksum) { return fmt::format("{:08x}", checksum); }

/// "format": "pt" is how PyTorch's own users mark its layout, and what Hugging Face looks for.
bool is_marked_as_pytorch(const Metadata& metadata) {
  const auto format = metadata.find("format");
  return format != metadata.end() && format->second == "pt";
}

Metadata with_layout(Metadata metadata, const LayoutRecord& record) {
  metadata.erase(checksum_key);
  if (record.layout == WeightLayout::pytorch) {
    metadata.emplace("format", "pt");
    if (is_marked_as_pytorch(metadata) && !record.edited) return metadata;
  }
  if (record.layout != WeightLayout::unknown) metadata.emplace(layout_key, record.text());
  return metadata;
}

LayoutRecord take_layout(Metadata& metadata) {
  if (const auto item = metadata.extract(layout_key)) return LayoutRecord::parse(item.mapped());
  return {is_marked_as_pytorch(metadata) ? WeightLayout::pytorch : WeightLayout::unknown};
}

void check_header_length(std::string_view path, uint64_t length) {
  // The format's own library has the same limit.
  constexpr uint64_t longest = 100'000'000;
  if (length > longest) fail(path, "the header takes {} bytes; the limit is {}", length, longest);
}

/// The widest elements come first, which leaves every tensor aligned.
std::vector<SafetensorsEntry> lay_out(const TensorMap& tensors) {
  std::vector<SafetensorsEntry> entries;
  for (const auto& [name, x] : tensors)
    entries.push_back({name, {&stored_type_of(x.dtype()), x.shape()}});
  std::ranges::sort(entries, {},
                    [](const auto& entry) { return std::tie(entry.array.type, entry.name); });
  uint64_t end = 0;
  for (SafetensorsEntry& entry : entries)
    entry.begin = std::exchange(end, end + entry.array.bytes());
  return entries;
}

/// The header's JSON, padded. A file that records its layout also gets a checksum.
std::string safetensors_json(std::string_view path, const SafetensorsHeader& header,
                             const TensorMap& tensors) {
  std::string json = format_safetensors_header(path, header);
  const bool has_checksum = header.metadata.contains(layout_key);
  if (has_checksum) {
    json.replace(0, json.find('{', 1) + 1,
                 fmt::format("{}{}\",", checksum_opening, checksum_text(0)));
  }
  json.resize((json.size() + 7) / 8 * 8, ' ');
  check_header_length(path, json.size());
  if (!has_checksum) return json;
  uint32_t checksum = checksum_of(std::string_view(json).substr(checksum_end));
  for (const SafetensorsEntry& entry : header.entries) {
    checksum = checksum_of(bytes_of(TensorAccess::transfer(tensors.at(entry.name))), checksum);
  }
  return json.replace(checksum_opening.size(), checksum_digits, checksum_text(checksum));
}

/// Also checks that the rest of the file is as long as the header says, and starts `file`'s
/// checksum if the header has one.
SafetensorsHeader read_safetensors_header(InputFile& file) {
  if (!starts_like_safetensors(file.head(9))) refuse_other_format(file, "a safetensors file");
  uint64_t length = 0;
  file.read(&length, sizeof length, "the header");
  check_header_length(file.name(), length);
  const std::string json = file.read_string(static_cast<int64_t>(length), "the header");
  SafetensorsHeader header = parse_safetensors_header(file.name(), json);
  if (json.starts_with(checksum_opening)) {
    file.checksum = checksum_of(std::string_view(json).substr(std::min(checksum_end, json.size())));
  }

  int64_t left = file.size() - static_cast<int64_t>(sizeof length + length);
  for (const SafetensorsEntry& entry : header.entries) {
    if (entry.array.bytes() > left) {
      fail(file.name(), "is truncated: {} needs {} bytes, but only {} are left",
           in_quotes(entry.name), entry.array.bytes(), left);
    }
    left -= entry.array.bytes();
  }
  if (left != 0) fail(file.name(), "is inconsistent: {} bytes follow the last tensor", left);
  return header;
}

}  // namespace
}  // namespace detail

void save_safetensors(const std::string& path, const TensorMap& tensors, const Metadata& metadata) {
  detail::check_savable(path, tensors);
  const detail::SafetensorsHeader header{detail::lay_out(tensors),
                                         detail::with_layout(metadata, detail::layout_of(tensors))};
  const std::string json = detail::safetensors_json(path, header, tensors);
  const uint64_t length = json.size();

  detail::AtomicFile file(path);
  file.write({reinterpret_cast<const char*>(&length), sizeof length});
  file.write(json);
  for (const detail::SafetensorsEntry& entry : header.entries) {
    file.write(detail::bytes_of(detail::TensorAccess::transfer(tensors.at(entry.name))));
  }
  file.commit();
}

TensorMap load_safetensors(const std::string& path) {
  return load_safetensors_with_metadata(path).tensors;
}

SafetensorsContents load_safetensors_with_metadata(const std::string& path) {
  detail::InputFile file(path);
  detail::SafetensorsHeader header = detail::read_safetensors_header(file);
  SafetensorsContents contents{{}, std::move(header.metadata)};
  for (const detail::SafetensorsEntry& entry : header.entries) {
    contents.tensors[entry.name] = read_array(file, entry.array, detail::in_quotes(entry.name));
  }
  if (file.checksum &&
      contents.metadata[detail::checksum_key] != detail::checksum_text(*file.checksum)) {
    detail::fail(path, "is damaged: its bytes do not match its checksum");
  }
  contents.metadata.erase(detail::checksum_key);
  detail::Origin{detail::take_layout(contents.metadata), file.checksum.has_value()}.attach_to(
      contents.tensors);
  return contents;
}

}  // namespace spool
