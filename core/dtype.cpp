#include <spool/dtype.h>

#include <bit>

#include "core/elements.h"
#include "core/fail.h"

namespace spool {

static_assert(std::endian::native == std::endian::little, "Spool needs a little-endian machine");

std::string to_string(DType dtype) { return detail::traits_of(dtype).name; }

void detail::throw_unexpected_dtype(DType dtype, const char* expected) {
  fail("kernel", "it takes {}, but was given dtype {}", expected, dtype);
}

uint64_t detail::element_bits(std::string_view subject, Scalar value, DType dtype) {
  return visit_any(dtype, [&]<class T>(T) {
    const T element = value.is_integer() ? convert<T>(value.integer()) : convert<T>(value.real());
    if constexpr (std::is_integral_v<T>) {
      const bool exact = value.is_integer() ? static_cast<int64_t>(element) == value.integer()
                                            : static_cast<double>(element) == value.real() &&
                                                  value.real() < 0x1p63;
      if (!exact) {
        fail(subject, "dtype {} cannot hold {}; cast the tensor to a dtype that can", dtype,
             value.real());
      }
    }
    uint64_t bits = 0;
    std::memcpy(&bits, &element, sizeof(T));
    return bits;
  });
}

}  // namespace spool
