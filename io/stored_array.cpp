#include "io/stored_array.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/strided.h"
#include "core/tensor_access.h"

namespace spool::detail {
namespace {

template <class Stored, class Loaded>
bool widen_integers(const void* stored, void* loaded, int64_t count) {
  const std::span values(static_cast<const Stored*>(stored), count);
  std::ranges::copy(values, static_cast<Loaded*>(loaded));
  return std::ranges::all_of(values, [](Stored value) { return std::in_range<Loaded>(value); });
}

constexpr std::array stored_type_table = {
    StoredType{"I64", "i8", 0, 8, DType::i64},
    StoredType{"F64", "f8", 0x0E, 8, DType::f64},
    StoredType{"F32", "f4", 0x0D, 4, DType::f32},
    StoredType{"I32", "i4", 0x0C, 4, DType::i32},
    StoredType{"BF16", "V2", 0, 2, DType::bf16},
    StoredType{"F16", "f2", 0, 2, DType::f16},
    StoredType{"U8", "u1", 0x08, 1, DType::u8},
    StoredType{"BOOL", "b1", 0, 1, DType::boolean},
    StoredType{"I8", "i1", 0x09, 1, DType::i32, widen_integers<int8_t, int32_t>},
    StoredType{"I16", "i2", 0x0B, 2, DType::i32, widen_integers<int16_t, int32_t>},
    StoredType{"U16", "u2", 0, 2, DType::i32, widen_integers<uint16_t, int32_t>},
    StoredType{"U32", "u4", 0, 4, DType::i64, widen_integers<uint32_t, int64_t>},
    StoredType{"U64", "u8", 0, 8, DType::i64, widen_integers<uint64_t, int64_t>},
};

void read_elements(Input& input, const StoredArray& array, void* destination,
                   std::string_view what) {
  input.read(destination, array.bytes(), what);
  const int64_t size = array.type->size;
  if (!array.big_endian || size == 1) return;
  char* const bytes = static_cast<char*>(destination);
  for (int64_t i = 0; i < array.bytes(); i += size) std::reverse(bytes + i, bytes + i + size);
}

Tensor from_column_major(const Tensor& stored) {
  Ints strides;
  int64_t stride = 1;
  for (const int64_t dim : stored.shape()) {
    strides.push_back(stride);
    stride *= dim;
  }
  return copy_strided(TensorAccess::data(stored), stored.shape(), strides, stored.dtype());
}

}  // namespace

std::span<const StoredType> stored_types() { return stored_type_table; }

const StoredType& stored_type_of(DType dtype) {
  const auto type = std::ranges::find(stored_type_table, dtype, &StoredType::dtype);
  if (type == stored_type_table.end())
    fail("save", "no file format has a name for dtype {}", dtype);
  return *type;
}

Shape checked_shape(std::string_view subject, std::span<const uint64_t> dims) {
  if (dims.size() > max_rank) {
    fail(subject, "has more than {} dims, which is the highest rank; reshape it first", max_rank);
  }
  for (const uint64_t dim : dims) {
    if (!std::in_range<int64_t>(dim)) fail(subject, "the dim {} is too large", dim);
  }
  try {
    return Shape(dims);
  } catch (Error& error) {
    error.set_subject(fmt::format("{}: shape", subject));
    throw;
  }
}

Tensor read_array(Input& input, const StoredArray& array, std::string_view what) try {
  input.require(array.bytes(), what);
  Tensor x = TensorAccess::allocate(array.shape, array.type->dtype);
  if (array.type->widen) {
    const Scratch<char> stored(array.bytes());
    read_elements(input, array, stored.data(), what);
    if (!array.type->widen(stored.data(), TensorAccess::writable(x), x.numel())) {
      fail(input.name(), "{} holds a uint64 of 2^63 or more, which no dtype of Spool's can", what);
    }
  } else {
    read_elements(input, array, TensorAccess::writable(x), what);
    normalize_bools(x);
  }
  return array.column_major ? from_column_major(x) : x;
} catch (OutOfMemory& error) {
  error.set_subject(input.name());
  throw;
}

std::string_view bytes_of(const Tensor& x) {
  const std::size_t size = byte_size(x.spec());
  return {static_cast<const char*>(TensorAccess::data(x)), size};
}

}  // namespace spool::detail
