#include "autograd/open_tapes.h"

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

// A stamp is the time, and below it the thread.
constexpr int stamp_thread_bits = 20;

uint64_t stamp_at(const ThreadState& state, uint64_t time) {
  const uint64_t thread = state.last_serial >> ThreadState::thread_shift;
  return time << stamp_thread_bits | thread % (uint64_t{1} << stamp_thread_bits);
}

uint64_t time_of_dependence(const ThreadState& state, const Tensor& x) {
  if (TensorAccess::stamp(x) != parameter_stamp) return TensorAccess::stamp(x) >> stamp_thread_bits;
  auto& [mutex, tapes, time] = open_tapes();
  const std::scoped_lock lock(mutex);
  const auto misses_it = [&](const OpenTape& tape) {
    return !state.issued(tape.serial) &&
           std::ranges::binary_search(tape.parameter_ids, TensorAccess::id(x));
  };
  return std::ranges::any_of(tapes, misses_it) ? time : 0;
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
  uint64_t time = 0;
  for (const Tensor& x : inputs) time = std::max(time, time_of_dependence(state, x));
  if (time == 0) return;
  for (Tensor& y : outputs) {
    if (is_floating(y.dtype())) TensorAccess::set_stamp(y, stamp_at(state, time));
  }
}

bool was_made_elsewhere_since(const Tensor& x, uint64_t time) {
  const uint64_t made_at = TensorAccess::stamp(x) >> stamp_thread_bits;
  return made_at >= time && TensorAccess::stamp(x) != stamp_at(this_thread(), made_at);
}

}  // namespace spool::detail
