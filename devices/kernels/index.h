// Kernels that make or follow i64 indices. A GPU reports a bad index only when the host next waits
// for it, so every kernel that reads indices or labels must pass over those out of range.
#pragma once

#include "devices/kernels/walk.h"

namespace spool::kernels {

/// Raises an IndexFault unless every index is in [0, bound).
struct CheckIndices {
  const char* op;    ///< A string literal, for the message.
  const char* noun;  ///< Likewise: "index" or "label".
  int64_t count;
  int64_t bound;
  const int64_t* indices;
  /// With a null `noun`, a literal that is the whole message, for indices that are only flags.
  const char* complaint = nullptr;
};

/// The first index that a kernel refused.
struct IndexFault {
  const char* op = nullptr;  ///< Null while there is no fault.
  const char* noun = nullptr;
  int64_t position = 0;
  int64_t value = 0;
  int64_t bound = 0;
  const char* complaint = nullptr;  ///< A string literal, if the rule is not about `bound`.
};

[[noreturn]] SPOOL_API void throw_index_fault(const IndexFault& fault);

/// y[o, k, i] = x[o, indices[k], i], in any dtype. `extents` are x's.
struct Gather {
  DType dtype;
  AxisExtents extents;
  int64_t index_count;
  const int64_t* indices;
  const void* x;
  void* y;
};

/// y[o, indices[k], i] += updates[o, k, i] for numbers. `extents` are y's. Floats are summed in
/// f64, in the order of k.
struct ScatterAdd {
  DType dtype;
  AxisExtents extents;
  int64_t index_count;
  const int64_t* indices;
  const void* updates;
  void* y;
};

/// The positions of the first `count` elements of each line in sorted order, in any dtype. Equal
/// elements keep their order, NaN is the largest, and -0 equals 0. y is [outer, count, inner].
struct Argsort {
  static constexpr int64_t longest_line = int64_t{1} << 32;

  DType dtype;
  AxisExtents extents;
  int64_t count;
  bool descending;
  const void* x;
  int64_t* y;
};

/// y[i] = i.
struct Iota {
  int64_t count;
  int64_t* y;
};

}  // namespace spool::kernels
