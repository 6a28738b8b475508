// One direction of a recurrent layer, over all steps. These are shortcuts: see devices/shortcuts.h.
#pragma once

#include <spool/dtype.h>
#include <spool/precision.h>

namespace spool::detail {

enum class Cell : uint8_t { lstm, gru };

/// LSTM has input, forget, candidate and output. GRU has reset, update and candidate.
constexpr int64_t gate_count(Cell cell) { return cell == Cell::lstm ? 4 : 3; }
/// The hidden values, and for an LSTM then the cell's.
constexpr int64_t state_parts(Cell cell) { return cell == Cell::lstm ? 2 : 1; }
/// What a step leaves for its gradient: the gates, one more value, and the hidden values it read.
constexpr int64_t trace_parts(Cell cell) { return gate_count(cell) + 2; }

}  // namespace spool::detail

namespace spool::kernels {

/// The floating operands of a recurrence, or their gradients.
template <class Pointer>
struct RecurrenceOperands {
  Pointer x;              ///< [samples, steps, features]
  Pointer state;          ///< [state_parts, samples, width]
  Pointer input_weight;   ///< [features, gates * width]
  Pointer hidden_weight;  ///< [width, gates * width]
  Pointer input_bias;     ///< [gates * width]
  Pointer hidden_bias;
};

/// In f32 and f64. No extent is 0.
struct RecurrenceInputs {
  DType dtype;
  detail::Cell cell;
  bool reverse;
  Precision precision;  ///< For the products that cover all steps at once.
  int64_t samples;
  int64_t steps;
  int64_t features;
  int64_t width;
  RecurrenceOperands<const void*> operands;
  const int64_t* lengths;  ///< Null if every sample has all steps.
};

struct Recurrence {
  RecurrenceInputs inputs;
  void* y;  ///< [samples, steps, width]
  void* last_state;
  void* trace;  ///< Room for `trace_parts` arrays like y.
};

/// A backend declines if a gradient is not finite, since a cotangent of 0 must cancel a NaN.
struct RecurrenceGrad {
  RecurrenceInputs inputs;
  const void* dy;
  const void* dlast_state;
  const void* trace;
  RecurrenceOperands<void*> gradients;  ///< Null where one is not wanted.
};

}  // namespace spool::kernels
