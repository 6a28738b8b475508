// What threads know of each other's tapes, so that none loses a gradient in silence.
//
// A tape cannot record another thread's ops. When one of those uses a tensor that the tape
// may follow, its results are stamped with the thread and the time, and so is all that follows from
// them. If a stamped tensor comes back, the tape knows that it has missed part of the way.
#pragma once

#include <spool/op.h>

#include "autograd/op/thread_state.h"

namespace spool::detail {

/// Announces this thread's tape, and the identities of the parameter values that it watches.
/// Returns the time, which counts the tapes opened so far.
uint64_t announce_tape(uint64_t serial, std::vector<uint64_t> parameter_ids);
void withdraw_tape(uint64_t serial);

bool is_open_anywhere(uint64_t serial);

/// Passes the inputs' stamps on to the floating outputs of an op that this thread has run.
void stamp_outputs(const ThreadState& state, Inputs inputs, std::span<Tensor> outputs);

/// Stamps an input of a custom_gradient's function, which other threads may then use: that rule
/// answers for them. What follows from such inputs alone is only lent.
void stamp_as_lent(Tensor& x, uint64_t time);
bool is_only_lent(const Tensor& x);

/// Whether another thread made `x` from a watched parameter at `time` or later.
bool was_made_elsewhere_since(const Tensor& x, uint64_t time);

}  // namespace spool::detail
