// What an executor's `reduce` takes. A Reducer has a trivial type `Value` and
//   SPOOL_HD Value load(ReducePosition) const;
//   SPOOL_HD Value combine(Value, Value) const;   // Elements arrive in no particular order.
//   SPOOL_HD void store(int64_t output, Value) const;
#pragma once

#include <cstdint>

namespace spool::portable {

/// Where an element of [outer, length, inner] lies.
struct ReducePosition {
  int64_t offset;  ///< In the whole input.
  int64_t along;   ///< In [0, length).
  int64_t output;  ///< In [outer, inner].
};

/// Wide enough that long sums stay accurate, and unsigned so that integer ones wrap.
template <class T>
using RunningTotal = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;

}  // namespace spool::portable
