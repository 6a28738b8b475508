#include "autograd/tape/open_tapes.h"

#include <algorithm>

#include "core/fork_safe_mutex.h"
#include "core/tensor_access.h"

namespace spool::detail {
namespace {

struct OpenTape {
  uint64_t serial;
  std::vector<uint64_t> parameter_ids;  ///< Sorted.
};

struct OpenTapes {
  ForkSafeMutex mutex;
  std::vector<OpenTape> tapes;
  uint64_t time = 0;
};

OpenTapes& open_tapes() {
  static OpenTapes& open = *new OpenTapes;
  return open;
}

// A stamp is the time, then one bit that is set unless it is only lent, and then the thread.
constexpr uint64_t not_lent_bit = uint64_t{1} << 20;
constexpr int stamp_time_shift = 21;

uint64_t thread_of(uint64_t serial) { return serial >> ThreadState::thread_shift; }
uint64_t own_stamp_thread() { return thread_of(this_thread().last_serial) % not_lent_bit; }

/// The time, and the bit, that results of `x` get.
uint64_t dependence_of(const ThreadState& state, const Tensor& x) {
  const bool is_parameter = TensorAccess::stamp(x) == parameter_stamp;
  const uint64_t innermost = TensorAccess::tape(x);
  const uint64_t inherited = TensorAccess::stamp(x) & ~(not_lent_bit - 1);
  if (!is_parameter && (innermost == 0 || state.issued(innermost))) return inherited;
  OpenTapes& open = open_tapes();
  const std::scoped_lock lock(open.mutex);
  const auto misses_it = [&](const OpenTape& tape) {
    if (state.issued(tape.serial)) return false;
    return is_parameter ? std::ranges::binary_search(tape.parameter_ids, TensorAccess::id(x))
                        : thread_of(tape.serial) == thread_of(innermost) && tape.serial < innermost;
  };
  return std::ranges::any_of(open.tapes, misses_it) ? open.time << stamp_time_shift | not_lent_bit
                                                    : inherited;
}

}  // namespace

uint64_t announce_tape(uint64_t serial, std::vector<uint64_t> parameter_ids) {
  std::ranges::sort(parameter_ids);
  auto& [mutex, tapes, time] = open_tapes();
  const std::scoped_lock lock(mutex);
  tapes.push_back({serial, std::move(parameter_ids)});
  return ++time;
}

void withdraw_tape(uint64_t serial) {
  OpenTapes& open = open_tapes();
  const std::scoped_lock lock(open.mutex);
  std::erase_if(open.tapes, [serial](const OpenTape& tape) { return tape.serial == serial; });
}

bool is_open_anywhere(uint64_t serial) {
  OpenTapes& open = open_tapes();
  const std::scoped_lock lock(open.mutex);
  return std::ranges::find(open.tapes, serial, &OpenTape::serial) != open.tapes.end();
}

void stamp_outputs(const ThreadState& state, Inputs inputs, std::span<Tensor> outputs) {
  if (state.paused_through != 0) return;
  uint64_t joined = 0;
  for (const Tensor& x : inputs) {
    const uint64_t dependence = dependence_of(state, x);
    joined = std::max(joined, dependence) | ((joined | dependence) & not_lent_bit);
  }
  if (joined == 0) return;
  for (Tensor& y : outputs) {
    if (is_floating(y.dtype())) TensorAccess::set_stamp(y, joined | own_stamp_thread());
  }
}

void stamp_as_lent(Tensor& x, uint64_t time) {
  TensorAccess::set_stamp(x, time << stamp_time_shift | own_stamp_thread());
}

bool is_only_lent(const Tensor& x) {
  const uint64_t stamp = TensorAccess::stamp(x);
  return stamp >> stamp_time_shift != 0 && (stamp & not_lent_bit) == 0;
}

bool was_made_elsewhere_since(const Tensor& x, uint64_t time) {
  const uint64_t stamp = TensorAccess::stamp(x);
  return stamp >> stamp_time_shift >= time && stamp % not_lent_bit != own_stamp_thread();
}

}  // namespace spool::detail
