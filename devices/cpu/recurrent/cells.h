// The SIMD code of a recurrence: what one step does to one sample, between the products.
#pragma once

#include "devices/sequence/recurrence.h"

namespace spool::cpu {

/// What a step leaves for its gradient.
template <class T>
struct Trace {
  T* gates;
  T* kept;  ///< An LSTM's old cell, or the candidate's part of a GRU's hidden product.
  T* old_hidden;
};

/// Each array is made of parts of `width` elements.
template <class T>
struct CellRoutines {
  /// The gates start as the input's product, and `sums` is the hidden one. It completes
  /// the trace, advances `state`, and copies the new hidden values to `y`.
  void (*step)(int64_t width, const T* sums, Trace<T> trace, T* state, T* y);
  /// Writes the gradients of the two products, which an LSTM has in common. It takes `dstate` back
  /// a step, but for what passes through the hidden weight.
  void (*step_back)(int64_t width, Trace<const T> trace, const T* dy, T* dstate, T* dinput,
                    T* dhidden);
};

/// For the best instruction set of this CPU. Null if it has none that Spool was built for.
template <class T>
const CellRoutines<T>* cell_routines(detail::Cell cell);

}  // namespace spool::cpu
