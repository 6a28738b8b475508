// Searches of an array for rare values, in a form that compilers vectorise.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

namespace spool::cpu {

/// Whether a value is NaN or infinite.
inline constexpr auto is_spoilt = []<class T>(T value) {
  return !(std::abs(value) <= std::numeric_limits<T>::max());
};

template <class T, class Test>
bool holds_any(const T* values, int64_t count, Test test) {
  int any = 0;
  for (int64_t i = 0; i < count; ++i) any |= static_cast<int>(test(values[i]));
  return any != 0;
}

}  // namespace spool::cpu
