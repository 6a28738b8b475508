#include "onnx/import/model_file.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "core/fail.h"
#include "core/tensor_access.h"
#include "io/disk/input.h"

namespace spool::importing {
namespace {

namespace fs = std::filesystem;
using detail::fail;
using detail::in_quotes;
using detail::TensorAccess;

bool is_within(const fs::path& file, const fs::path& folder) {
  return !folder.empty() && std::ranges::mismatch(folder, file).in1 == folder.end();
}

/// Copies one of the typed lists, whose items may be wider than the elements.
template <class T, class List>
void copy_as(const List& list, const Tensor& into) {
  std::ranges::transform(list, static_cast<T*>(TensorAccess::writable(into)),
                         [](auto item) { return static_cast<T>(item); });
}

Tensor from_list(const pb::TensorProto& proto, const Tensor& x) {
  switch (x.dtype()) {
    case DType::f32: copy_as<float>(proto.float_data(), x); break;
    case DType::f64: copy_as<double>(proto.double_data(), x); break;
    case DType::i64: copy_as<int64_t>(proto.int64_data(), x); break;
    case DType::i32: copy_as<int32_t>(proto.int32_data(), x); break;
    case DType::f16:
    case DType::bf16: copy_as<uint16_t>(proto.int32_data(), x); break;
    default: copy_as<uint8_t>(proto.int32_data(), x);
  }
  return x;
}

int64_t list_size(const pb::TensorProto& proto, DType dtype) {
  if (dtype == DType::f32) return proto.float_data_size();
  if (dtype == DType::f64) return proto.double_data_size();
  return dtype == DType::i64 ? proto.int64_data_size() : proto.int32_data_size();
}

}  // namespace

bool has_dtype(int64_t number) {
  return std::ranges::count(std::views::values(detail::onnx_dtypes), number) > 0;
}

DType dtype_numbered(int64_t number) {
  return std::ranges::find_if(detail::onnx_dtypes,
                              [&](const auto& row) { return row.second == number; })
      ->first;
}

ModelFile::ModelFile(const std::string& path) : subject(path), path_(path) {
  const detail::InputFile file(path);
  require_size(file.size());
  require_model(model.ParseFromFileDescriptor(file.duplicate().get()));
}

ModelFile::ModelFile(std::span<const std::byte> bytes) : subject("load_onnx") {
  require_size(std::ssize(bytes));
  require_model(model.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())));
}

void ModelFile::require_size(int64_t bytes) const {
  if (bytes > INT32_MAX) {
    fail(subject,
         "it is too large: {} bytes, where ONNX's limit is 2 GiB; export it with external data",
         bytes);
  }
}

void ModelFile::require_model(bool was_parsed) const {
  if (!was_parsed || !model.has_graph() || model.opset_import().empty())
    fail(subject, "it is not an ONNX model, or it is damaged or cut short");
}

Tensor ModelFile::take_tensor(pb::TensorProto& proto, const std::string& name) {
  const std::string what = "tensor " + in_quotes(name);
  // Bools are read as bytes, which may hold anything.
  const DType dtype = dtype_numbered(proto.data_type());
  TensorSpec spec = {{}, dtype == DType::boolean ? DType::u8 : dtype};
  try {
    spec.shape = proto.dims();
  } catch (Error& error) {
    error.set_subject(subject + ": " + what);
    throw;
  }
  const int64_t bytes = detail::byte_size(spec);
  Tensor x;
  if (proto.data_location() == pb::TensorProto::EXTERNAL) {
    x = read_external(proto, spec, what);
  } else if (proto.has_raw_data() && std::ssize(proto.raw_data()) == bytes) {
    x = detail::tensor_from_host(proto.raw_data().data(), spec.shape.numel(), spec.dtype,
                                 spec.shape);
  } else if (!proto.has_raw_data() && list_size(proto, dtype) == spec.shape.numel()) {
    x = from_list(proto, TensorAccess::allocate(spec.shape, spec.dtype));
  } else {
    fail(subject, "it is damaged: the data of {} do not fit its shape {}", what, spec.shape);
  }
  pb::TensorProto().Swap(&proto);
  return dtype == spec.dtype ? x : cast(std::move(x), dtype);
}

Tensor ModelFile::read_external(const pb::TensorProto& proto, const TensorSpec& spec,
                                const std::string& what) {
  std::map<std::string, std::string> fields;
  for (const auto& entry : proto.external_data()) fields[entry.key()] = entry.value();
  const std::string& location = fields["location"];
  const std::string where = fmt::format("{} is in the data file {}", what, in_quotes(location));
  if (path_.empty()) fail(subject, "{}; load the model by its path, not from memory", where);
  const auto real = [](const fs::path& path) {
    std::error_code ignored;
    return fs::weakly_canonical(fs::absolute(path), ignored);
  };
  const fs::path folder = real(fs::absolute(path_).parent_path());
  const fs::path data = real(folder / location);
  // A model hub's cache links both files to another folder, where they lie side by side.
  if (fs::path(location).is_absolute() || location.find('\0') != std::string::npos ||
      fs::path(location).lexically_normal().string().starts_with("../") ||
      !(is_within(data, folder) || data.parent_path() == real(path_).parent_path())) {
    fail(subject, "{}, which is outside the model's folder", where);
  }
  if (std::error_code ignored; !fs::is_regular_file(data, ignored))
    fail(subject, "{}, which is missing; it must lie beside the model", where);
  const auto number = [&](const std::string& key, int64_t value) {
    const std::string& text = fields[key];
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    return text.empty() || (error == std::errc() && *end == 0) ? value : -1;
  };
  detail::InputFile file(data);
  const int64_t bytes = detail::byte_size(spec);
  const int64_t offset = number("offset", 0);
  if (offset < 0 || number("length", bytes) != bytes)
    fail(subject, "it is damaged: {}, at an offset or a length that does not fit it", where);
  if (bytes > file.size() - offset) fail(subject, "{}, which is cut short", where);
  bytes_read_[data] += bytes;
  if (bytes_read_[data] / 4 > file.size())
    fail(subject, "it is damaged: {}, whose bytes many tensors claim", where);
  Tensor x = TensorAccess::allocate(spec.shape, spec.dtype);
  file.seek(offset);
  file.read(TensorAccess::writable(x), bytes, what);
  return x;
}

}  // namespace spool::importing
