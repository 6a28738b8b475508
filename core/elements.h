// The C++ type behind each dtype, and conversions between them, for host and GPU code alike.
#pragma once

#include <spool/dtype.h>

#include <cstring>
#include <limits>
#include <string_view>

#ifdef __CUDACC__
#define SPOOL_HD __host__ __device__
#else
#define SPOOL_HD
#endif

namespace spool::detail {

/// std::bit_cast, which nvcc lacks in device code.
template <class To, class From>
SPOOL_HD To same_bits(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  memcpy(&result, &value, sizeof(To));
  return result;
}

/// A 16-bit IEEE-style float with `fraction_bits` after the point. Rounds to nearest, ties to even.
template <int fraction_bits>
struct ShortFloat {
  static constexpr int bias = (1 << (14 - fraction_bits)) - 1;
  static constexpr uint32_t infinity = 0x7FFFU >> fraction_bits << fraction_bits;
  uint16_t bits;

  SPOOL_HD static ShortFloat from(double value) {
    const auto wide = same_bits<uint64_t>(value);
    const auto sign = static_cast<uint32_t>(wide >> 48) & 0x8000U;
    const int exponent = static_cast<int>(wide >> 52 & 0x7FF) - 1023 + bias;
    const uint64_t significand = (wide & ((uint64_t{1} << 52) - 1)) | uint64_t{1} << 52;
    // A subnormal result drops further bits.
    const int dropped = 52 - fraction_bits + (exponent < 1 ? 1 - exponent : 0);
    uint64_t magnitude = 0;
    if (dropped < 54) {
      const uint64_t odd = significand >> dropped & 1;
      magnitude = (significand + (uint64_t{1} << (dropped - 1)) - 1 + odd) >> dropped;
      if (exponent > 1) magnitude += static_cast<uint64_t>(exponent - 1) << fraction_bits;
    }
    if (magnitude > infinity) magnitude = infinity;
    if (value != value) magnitude |= 1U << (fraction_bits - 1);
    return {static_cast<uint16_t>(sign | magnitude)};
  }

  SPOOL_HD double widen() const {
    const uint64_t magnitude = bits & 0x7FFFU;
    const uint64_t shifted =
        static_cast<uint64_t>(bits & 0x8000U) << 48 | magnitude << (52 - fraction_bits);
    if (magnitude >= infinity) return same_bits<double>(shifted | uint64_t{0x7FF} << 52);
    // Multiplying corrects the exponent's bias and normalises subnormals.
    return same_bits<double>(shifted) * same_bits<double>(uint64_t{2046 - bias} << 52);
  }
};

using Half = ShortFloat<10>;
using BFloat16 = ShortFloat<7>;

template <class T>
inline constexpr bool is_short_float = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;

/// The rule of `cast`: floats truncate and saturate on their way to an integer, with NaN as 0, and
/// integers wrap.
template <class To, class From>
SPOOL_HD To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (is_short_float<From>) {
    return convert<To>(value.widen());
  } else if constexpr (is_short_float<To>) {
    return To::from(static_cast<double>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != 0;
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    constexpr To highest =
        static_cast<To>(~uint64_t{0} >> (64 - 8 * sizeof(To) + std::is_signed_v<To>));
    constexpr To lowest = static_cast<To>(~highest);
    if (value != value) return 0;  // NOLINT(misc-redundant-expression): a NaN
    if (value >= static_cast<From>(highest)) return highest;
    return value <= static_cast<From>(lowest) ? lowest : static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

[[noreturn]] SPOOL_API void throw_unexpected_dtype(DType dtype, const char* expected);

/// Calls `visitor(T{})` for the dtype's element type, or throws if `takes` refuses the dtype.
template <bool (*takes)(DType), class Visitor>
decltype(auto) visit_dtype(DType dtype, const char* expected, Visitor& visitor) {
#define SPOOL_ROW(id, name, T, size, kind)               \
  case DType::id:                                        \
    static_assert(sizeof(T) == (size));                  \
    if constexpr (takes(DType::id)) return visitor(T()); \
    break;
  switch (dtype) { SPOOL_DTYPES(SPOOL_ROW) }
#undef SPOOL_ROW
  throw_unexpected_dtype(dtype, expected);
}

template <class Visitor>
decltype(auto) visit_float(DType dtype, Visitor&& visitor) {
  return visit_dtype<is_full_float>(dtype, "f32 or f64", visitor);
}

struct FloatLimits {
  double epsilon;
  double smallest;  ///< Above 0.
  double least_normal;
  double largest;
};

inline FloatLimits limits_of(DType dtype) {
  return visit_float(dtype, []<class T>(T) {
    using Limits = std::numeric_limits<T>;
    return FloatLimits{Limits::epsilon(), Limits::denorm_min(), Limits::min(), Limits::max()};
  });
}

template <class Visitor>
decltype(auto) visit_number(DType dtype, Visitor&& visitor) {
  return visit_dtype<is_number>(dtype, "f32, f64 or an integer", visitor);
}

constexpr bool is_any(DType /*dtype*/) { return true; }

template <class Visitor>
decltype(auto) visit_any(DType dtype, Visitor&& visitor) {
  return visit_dtype<is_any>(dtype, "a value of DType", visitor);
}

/// For kernels that only move elements: an unsigned integer of the dtype's size.
template <class Visitor>
decltype(auto) visit_bits(DType dtype, Visitor&& visitor) {
  switch (size_of(dtype)) {
    case 1: return visitor(uint8_t{});
    case 2: return visitor(uint16_t{});
    case 4: return visitor(uint32_t{});
    default: return visitor(uint64_t{});
  }
}

/// The bits of `value` as an element of `dtype`, in the low bytes. Throws in the name of `subject`
/// if an integer or bool dtype cannot hold it exactly.
uint64_t element_bits(std::string_view subject, Scalar value, DType dtype);

}  // namespace spool::detail
