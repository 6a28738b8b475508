// No tree of nlohmann's is built here, either way. Its destructor allocates, so a lack of memory
// would end the program instead of throwing.
#include "io/safetensors_header.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

namespace spool::detail {
namespace {

constexpr std::string_view metadata_key = "__metadata__";

/// Takes the header piece by piece. A parsed tree would hide repeated keys, and could take many
/// times the memory of its text.
class SafetensorsEvents final : public nlohmann::json::json_sax_t {
 public:
  explicit SafetensorsEvents(std::string_view path) : path_(path) {}

  SafetensorsHeader take_header() { return std::move(header_); }

  bool start_object(std::size_t /*size*/) override {
    if (depth_ >= in_entry) skip_value();
    return descend();
  }

  bool end_object() override {
    if (depth_-- == in_entry && !is_metadata()) finish_entry();
    return true;
  }

  bool start_array(std::size_t /*size*/) override {
    if (depth_ != in_entry || !current_list()) skip_value();
    return descend();
  }

  bool end_array() override {
    --depth_;
    return true;
  }

  bool key(std::string& text) override {
    if (depth_ == in_root) {
      name_ = text;
      entry_ = {};
      if (!names_.insert(text).second) fail(path_, "the header names {} twice", in_quotes(text));
    } else if (depth_ == in_entry) {
      entry_.field = text;
      if (!entry_.fields.insert(text).second) fail(subject(), "has {} twice", in_quotes(text));
    }
    return true;
  }

  bool string(std::string& text) override {
    if (depth_ != in_entry) return skip_value();
    if (is_metadata()) {
      header_.metadata[entry_.field] = text;
    } else if (entry_.field == "dtype") {
      entry_.dtype = text;
    } else {
      skip_value();
    }
    return true;
  }

  bool number_unsigned(uint64_t value) override {
    std::vector<uint64_t>* list = depth_ == in_field ? current_list() : nullptr;
    if (!list) return skip_value();
    // One too many is enough to refuse the list later.
    if (list->size() <= max_rank) list->push_back(value);
    return true;
  }

  bool null() override { return (depth_ == in_root && is_metadata()) || skip_value(); }
  bool boolean(bool /*value*/) override { return skip_value(); }
  bool number_integer(int64_t /*value*/) override { return skip_value(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return skip_value(); }
  bool binary(binary_t& /*value*/) override { return skip_value(); }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    fail(path_, "the header is damaged: its JSON is invalid at character {}", position);
  }

 private:
  static constexpr int in_root = 1;
  static constexpr int in_entry = 2;
  static constexpr int in_field = 3;
  static constexpr int deepest = 16;

  struct EntryText {
    std::set<std::string> fields;
    std::string field;
    std::string dtype;
    std::vector<uint64_t> shape;
    std::vector<uint64_t> offsets;
  };

  bool is_metadata() const { return name_ == metadata_key; }
  std::string subject() const { return fmt::format("{}: {}", path_, in_quotes(name_)); }

  std::vector<uint64_t>* current_list() {
    if (is_metadata()) return nullptr;
    if (entry_.field == "shape") return &entry_.shape;
    return entry_.field == "data_offsets" ? &entry_.offsets : nullptr;
  }

  bool descend() {
    if (++depth_ > deepest) fail(path_, "the header is nested more than {} deep", deepest);
    return true;
  }

  /// Only a tensor's unknown fields may hold anything, as in the format's own library.
  bool skip_value() {
    if (depth_ < in_entry) fail(subject(), "must be a JSON object");
    if (is_metadata()) fail(subject(), "{} must be a string", in_quotes(entry_.field));
    if (entry_.field == "dtype") fail(subject(), "'dtype' must be a string");
    if (current_list()) {
      fail(subject(), "'{}' must be a list of integers, none negative", entry_.field);
    }
    return true;
  }

  void finish_entry() {
    for (const char* field : {"dtype", "shape", "data_offsets"}) {
      if (!entry_.fields.contains(field)) fail(subject(), "lacks '{}'", field);
    }
    const auto type =
        std::ranges::find(stored_types(), entry_.dtype, &StoredType::safetensors_name);
    if (type == stored_types().end()) {
      fail(subject(), "dtype {} is not supported; save the tensor as F32, F16 or BF16",
           in_quotes(entry_.dtype));
    }
    const StoredArray array{&*type, checked_shape(subject(), entry_.shape)};
    const std::vector<uint64_t>& offsets = entry_.offsets;
    if (offsets.size() != 2) fail(subject(), "'data_offsets' must be a begin and an end");
    if (offsets[1] < offsets[0] || std::cmp_not_equal(offsets[1] - offsets[0], array.bytes())) {
      fail(subject(), "is inconsistent: {}{} takes {} bytes, but its data_offsets are [{},{}]",
           entry_.dtype, array.shape, array.bytes(), offsets[0], offsets[1]);
    }
    header_.entries.push_back({name_, array, offsets[0]});
  }

  std::string_view path_;
  SafetensorsHeader header_;
  int depth_ = 0;
  std::set<std::string> names_;
  std::string name_;
  EntryText entry_;
};

void order_by_position(std::string_view path, std::vector<SafetensorsEntry>& entries) {
  std::ranges::sort(entries, {}, [](const SafetensorsEntry& entry) {
    return std::pair(entry.begin, entry.array.bytes());
  });
  uint64_t end = 0;
  for (const SafetensorsEntry& entry : entries) {
    if (entry.begin != end) {
      fail(path, "is inconsistent: {} begins at {}, but the data before it ends at {}",
           in_quotes(entry.name), entry.begin, end);
    }
    end += entry.array.bytes();
  }
}

std::string json_string(std::string_view path, const std::string& text) try {
  return nlohmann::json(text).dump();
} catch (const nlohmann::json::type_error&) {
  fail(path, "cannot hold {}: names and metadata must be UTF-8", in_quotes(text));
}

}  // namespace

SafetensorsHeader parse_safetensors_header(std::string_view path, std::string_view json) {
  SafetensorsEvents events(path);
  nlohmann::json::sax_parse(json, &events);
  SafetensorsHeader header = events.take_header();
  order_by_position(path, header.entries);
  return header;
}

std::string format_safetensors_header(std::string_view path, const SafetensorsHeader& header) {
  // Each item has a comma before it, and the first loses that.
  std::string items;
  for (const auto& [key, value] : header.metadata) {
    items += fmt::format(",{}:{}", json_string(path, key), json_string(path, value));
  }
  if (!items.empty()) items = fmt::format(R"(,"{}":{{{}}})", metadata_key, items.substr(1));
  for (const auto& [name, array, begin] : header.entries) {
    if (name == metadata_key) fail(path, "cannot hold a tensor named '{}'; rename it", name);
    items += fmt::format(R"(,{}:{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})",
                         json_string(path, name), array.type->safetensors_name, array.shape, begin,
                         begin + array.bytes());
  }
  return '{' + items.erase(0, 1) + '}';
}

}  // namespace spool::detail
