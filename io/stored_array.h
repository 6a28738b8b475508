// Elements as files hold them, and their way to and from a Tensor.
#pragma once

#include <spool/tensor.h>

#include <bit>
#include <span>
#include <string_view>

#include "io/disk/input.h"

namespace spool::detail {

static_assert(std::endian::native == std::endian::little, "files are written as memory holds them");

/// An element type of files, and its name in each format.
struct StoredType {
  std::string_view safetensors_name;
  std::string_view numpy_name;  ///< Without the byte order.
  uint8_t idx_code;             ///< 0 if IDX lacks the type.
  int64_t size;
  /// What it loads as.
  DType dtype;
  /// For an integer type that Spool lacks: converts `count` elements, or gives false if one of them
  /// does not fit.
  bool (*widen)(const void* stored, void* loaded, int64_t count) = nullptr;
};

/// Those that can be saved come first, in the order that safetensors lays tensors out.
std::span<const StoredType> stored_types();
const StoredType& stored_type_of(DType dtype);

struct StoredArray {
  const StoredType* type = nullptr;
  Shape shape = {};
  bool big_endian = false;
  bool column_major = false;

  int64_t bytes() const { return shape.numel() * type->size; }
};

/// Throws in the name of `subject` unless Spool can hold a tensor with these dims.
Shape checked_shape(std::string_view subject, std::span<const uint64_t> dims);

/// Reads `array`'s elements into a CPU tensor. `what` names it in messages.
Tensor read_array(Input& input, const StoredArray& array, std::string_view what);

/// The elements of a CPU tensor.
std::string_view bytes_of(const Tensor& x);

}  // namespace spool::detail
