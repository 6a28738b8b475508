// What the tuned bodies share: 16-byte accesses, and 32-bit index arithmetic.
#pragma once

#include <cstdint>

#include "core/elements.h"

namespace spool::cuda {

inline constexpr int lanes = 4;

/// Consecutive elements that a thread loads or stores with one instruction.
template <class T, int width = lanes>
struct alignas(width * sizeof(T) < 16 ? width * sizeof(T) : 16) Pack {
  T lane[width];

  SPOOL_HD friend Pack operator+(Pack a, const Pack& b) {
    for (int k = 0; k < width; ++k) a.lane[k] += b.lane[k];
    return a;
  }
};

template <class To, class From, int width>
SPOOL_HD Pack<To, width> converted(Pack<From, width> values) {
  Pack<To, width> result;
  for (int k = 0; k < width; ++k) result.lane[k] = static_cast<To>(values.lane[k]);
  return result;
}

using Floats = Pack<float>;
using Words = Pack<uint32_t>;

template <class T>
SPOOL_HD Pack<T> splat(T value) {
  return {{value, value, value, value}};
}

/// Whether each pointer may be read as packs of T. Null may.
template <class T = float, class... Pointers>
bool are_aligned(Pointers... pointers) {
  return ((reinterpret_cast<uintptr_t>(pointers) % sizeof(Pack<T>) == 0) && ...);
}

inline bool fits_32_bits(int64_t count) { return count <= INT32_MAX; }

/// Division as a multiplication and a shift (Granlund and Montgomery, 1994), since a GPU has no
/// instruction for it. The divisor is positive, and the dividend is not negative.
class Divisor {
 public:
  Divisor() = default;

  explicit Divisor(int64_t divisor) : divisor_(static_cast<int32_t>(divisor)) {
    while (int64_t{1} << shift_ < divisor) ++shift_;
    multiplier_ = static_cast<uint32_t>((((int64_t{1} << shift_) - divisor) << 32) / divisor + 1);
  }

  SPOOL_HD int32_t value() const { return divisor_; }

  SPOOL_HD int32_t quotient(int32_t dividend) const {
    const auto number = static_cast<uint32_t>(dividend);
    const auto high = static_cast<uint32_t>(uint64_t{number} * multiplier_ >> 32);
    return static_cast<int32_t>((high + number) >> shift_);
  }

  /// Divides `index` in place and returns the remainder: one coordinate of a flat index.
  SPOOL_HD int32_t peel(int32_t& index) const {
    const int32_t whole = index;
    index = quotient(whole);
    return whole - index * divisor_;
  }

 private:
  int32_t divisor_ = 1;
  uint32_t multiplier_ = 1;
  int32_t shift_ = 0;
};

}  // namespace spool::cuda
