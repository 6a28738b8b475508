// Moves values between tensors and C++ containers.
#include <spool/tensor.h>

#include <algorithm>

#include "core/elements.h"
#include "core/fail.h"
#include "core/tensor_access.h"

namespace spool {

using detail::fail;
using detail::TensorAccess;

namespace {

Tensor allocate_for_values(std::size_t count, DType dtype, const Shape& shape) {
  if (std::cmp_not_equal(count, shape.numel())) {
    fail("tensor", "{} values were given, but shape {} holds {}", count, shape, shape.numel());
  }
  return TensorAccess::allocate(shape, dtype);
}

template <class To, class From>
To read_as(From value) {
  if constexpr (detail::is_short_float<From>) {
    return read_as<To>(value.widen());
  } else {
    if constexpr (std::is_integral_v<To> && !std::is_same_v<To, From>) {
      detail::element_bits("to_vector", value, dtype_of<To>);
    }
    return detail::convert<To>(value);
  }
}

}  // namespace

void detail::throw_undefined_tensor() {
  fail("tensor", "it is undefined: it was moved from, or never given a value");
}

Tensor detail::tensor_from_host(const void* values, std::size_t count, DType dtype,
                                const Shape& shape) {
  Tensor x = allocate_for_values(count, dtype, shape);
  host_memory().upload(TensorAccess::writable(x), values, byte_size(x.spec()));
  return x;
}

Tensor detail::tensor_from_bits(const std::vector<bool>& values, const Shape& shape) {
  Tensor x = allocate_for_values(values.size(), DType::boolean, shape);
  std::copy(values.begin(), values.end(), static_cast<bool*>(TensorAccess::writable(x)));
  return x;
}

const void* Tensor::host_data(DType expected) const {
  if (dtype() != expected || !device().is_cpu()) {
    fail("values", "needs dtype {} on the CPU, but the tensor is {}; to_vector converts and copies",
         expected, spec());
  }
  return TensorAccess::data(*this);
}

template <class T>
std::vector<T> Tensor::read_all() const {
  const Tensor on_host = TensorAccess::transfer(*this);
  std::vector<T> result;
  try {
    result.resize(numel());
  } catch (const std::bad_alloc&) {
    throw OutOfMemory("to_vector", fmt::format("out of memory for a copy of {}", spec()));
  }
  detail::visit_any(dtype(), [&]<class Stored>(Stored) {
    const auto* stored = static_cast<const Stored*>(TensorAccess::data(on_host));
    std::transform(stored, stored + numel(), result.begin(), read_as<T, Stored>);
  });
  return result;
}

template <class T>
T Tensor::read_only() const {
  if (numel() != 1) fail("item", "needs one element, but the shape is {}", shape());
  return to_vector<T>().front();
}

#define SPOOL_INSTANTIATE_READERS(id, name, T, ...)    \
  template std::vector<T> Tensor::read_all<T>() const; \
  template T Tensor::read_only<T>() const;
SPOOL_NATIVE_DTYPES(SPOOL_INSTANTIATE_READERS)
#undef SPOOL_INSTANTIATE_READERS

std::string to_string(const TensorSpec& spec) {
  const std::string text = to_string(spec.dtype) + to_string(spec.shape);
  return spec.device.is_cpu() ? text : text + " on " + to_string(spec.device);
}

}  // namespace spool
