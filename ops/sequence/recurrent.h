// One direction of one layer of an LSTM or a GRU.
#pragma once

#include <spool/tensor.h>

#include "autograd/op/attributes.h"
#include "devices/sequence/recurrence.h"

namespace spool::detail {

struct RecurrenceOptions {
  Cell cell;
  bool reverse = false;
  Precision precision = Precision::f32;
  SPOOL_ATTRIBUTES(cell, reverse, precision);
};

/// Gives the hidden values of every step, and the last state. The caller has checked the operands,
/// and `lengths`, which are i64 or undefined.
SPOOL_API std::array<Tensor, 2> recurrence(const kernels::RecurrenceOperands<Tensor>& operands,
                                           const Tensor& lengths, const RecurrenceOptions& options);

}  // namespace spool::detail
