#include <spool/foreign.h>

#include <algorithm>

#include "core/fail.h"
#include "core/strided.h"
#include "core/tensor_access.h"

namespace spool::detail {
namespace {

bool is_row_major(const ForeignArray& array) {
  if (!array.strides) return true;
  int64_t expected = 1;
  for (int axis = array.shape.rank() - 1; axis >= 0; --axis) {
    if (array.shape[axis] != 1 && array.strides[axis] != expected) return false;
    expected *= array.shape[axis];
  }
  return true;
}

/// For a row-major array.
bool can_share(const ForeignArray& array) {
  if (array.dtype == DType::boolean) {
    const std::span bytes(static_cast<const uint8_t*>(array.first), array.shape.numel());
    return std::ranges::all_of(bytes, [](uint8_t byte) { return byte <= 1; });
  }
  return reinterpret_cast<uintptr_t>(array.first) % size_of(array.dtype) == 0;
}

}  // namespace

Tensor import_array(const ForeignArray& array, std::shared_ptr<const void> owner) {
  const auto& [first, shape, dtype, strides] = array;
  if (shape.numel() == 0) return TensorAccess::allocate(shape, dtype);
  if (!first) fail("tensor", "an array of shape {} was given without data", shape);
  const bool row_major = is_row_major(array);
  if (owner && row_major && can_share(array)) {
    return TensorAccess::borrow(first, shape, dtype, host_memory(), std::move(owner));
  }
  Tensor copy = row_major ? tensor_from_host(first, shape.numel(), dtype, shape)
                          : copy_strided(first, shape, std::span(strides, shape.rank()), dtype);
  normalize_bools(copy);
  return copy;
}

Tensor unshared(Tensor x) {
  if (TensorAccess::is_sole_owner(x)) return x;
  Memory& memory = TensorAccess::memory(x);
  Tensor copy = TensorAccess::allocate(x.shape(), x.dtype(), memory);
  TensorAccess::copy_values(x, TensorAccess::writable(copy), memory);
  return copy;
}

const void* finished_data(const Tensor& x) {
  if (x.numel() == 0) return nullptr;  // As DLPack asks.
  if (!x.device().is_cpu()) {
    // A download waits for the device's kernels.
    char first_byte = 0;
    TensorAccess::memory(x).download(&first_byte, TensorAccess::data(x), 1);
  }
  return TensorAccess::data(x);
}

}  // namespace spool::detail
