#pragma once

#include <spool/error.h>

#include <cstdint>
#include <string>
#include <type_traits>

namespace SPOOL_API spool {

/// An element type. f16 and bf16 can be stored, moved and cast, but not computed with.
enum class DType : uint8_t { f32, f64, f16, bf16, i32, i64, u8, boolean };

// The table of dtypes: ROW(enumerator, name, element type, bytes, kind). The first part has those
// whose element is a type of the language.
#define SPOOL_NATIVE_DTYPES(ROW)         \
  ROW(f32, "f32", float, 4, full_float)  \
  ROW(f64, "f64", double, 8, full_float) \
  ROW(i32, "i32", int32_t, 4, integer)   \
  ROW(i64, "i64", int64_t, 8, integer)   \
  ROW(u8, "u8", uint8_t, 1, integer)     \
  ROW(boolean, "bool", bool, 1, boolean)
#define SPOOL_DTYPES(ROW)              \
  SPOOL_NATIVE_DTYPES(ROW)             \
  ROW(f16, "f16", Half, 2, half_float) \
  ROW(bf16, "bf16", BFloat16, 2, half_float)

namespace detail {

struct DTypeTraits {
  const char* name;
  int64_t size;
  enum Kind : uint8_t { full_float, half_float, integer, boolean, unknown } kind;
};

constexpr DTypeTraits traits_of(DType dtype) {
#define SPOOL_ROW(id, name, T, size, kind) \
  case DType::id: return {name, size, DTypeTraits::kind};
  switch (dtype) { SPOOL_DTYPES(SPOOL_ROW) }
#undef SPOOL_ROW
  return {"unknown", 1, DTypeTraits::unknown};
}

constexpr bool is_full_float(DType type) { return traits_of(type).kind == DTypeTraits::full_float; }
constexpr bool is_half_float(DType type) { return traits_of(type).kind == DTypeTraits::half_float; }
/// Whether it has arithmetic.
constexpr bool is_number(DType type) {
  return is_full_float(type) || traits_of(type).kind == DTypeTraits::integer;
}

template <class T>
struct DTypeOf {};
#define SPOOL_ROW(id, name, T, ...) \
  template <>                       \
  struct DTypeOf<T> : std::integral_constant<DType, DType::id> {};
SPOOL_NATIVE_DTYPES(SPOOL_ROW)
#undef SPOOL_ROW

}  // namespace detail

/// "f32", "i64", "bool" and so on.
std::string to_string(DType dtype);

/// Bytes per element.
constexpr int64_t size_of(DType dtype) { return detail::traits_of(dtype).size; }

/// True for f32, f64, f16 and bf16: the dtypes that carry gradients.
constexpr bool is_floating(DType dtype) {
  return detail::is_full_float(dtype) || detail::is_half_float(dtype);
}

/// A C++ type that is the element of some dtype: float, double, int32_t, int64_t, uint8_t or bool.
template <class T>
concept Element = requires { detail::DTypeOf<T>::value; };

/// The dtype whose elements are `T`.
template <Element T>
inline constexpr DType dtype_of = detail::DTypeOf<T>::value;

/// Any C++ number, kept exactly until it meets a dtype. An integer or bool dtype refuses a value
/// that it cannot hold, such as 0.5.
class Scalar {
 public:
  template <class T>
    requires std::is_arithmetic_v<T>
  constexpr Scalar(T value) : real_(static_cast<double>(value)) {
    if constexpr (std::is_integral_v<T>) {
      integer_ = static_cast<int64_t>(+value);
      is_integer_ = std::is_signed_v<T> || integer_ >= 0;
    }
  }

  /// Whether it was made from an integer that fits int64_t.
  constexpr bool is_integer() const { return is_integer_; }
  /// That integer, if it was.
  constexpr int64_t integer() const { return integer_; }
  /// The nearest double.
  constexpr double real() const { return real_; }

 private:
  double real_;
  int64_t integer_ = 0;
  bool is_integer_ = false;
};

}  // namespace spool
