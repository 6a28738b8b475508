// The one way to the state that the copies of a Parameter, an Optimizer or a DataLoader share. It
// keeps other threads out, and lets a function run again without changing that state again.
#pragma once

#include <algorithm>
#include <any>
#include <memory>
#include <unordered_map>
#include <vector>

#include "autograd/op/thread_state.h"
#include "core/fork_safe_mutex.h"

namespace spool::detail {

/// Each such state has one, named `mutex`. A copy of the state gets its own.
struct StateMutex : ForkSafeMutex {
  StateMutex() = default;
  StateMutex(const StateMutex& /*other*/) : ForkSafeMutex() {}
  StateMutex& operator=(const StateMutex& /*other*/) { return *this; }

  /// Which call of a loader's reader made the state, or 0.
  uint64_t made_in_reader = this_thread().reader_call;
};

/// Lets a function run twice as if once. While it exists, this thread's shared state goes through
/// it.
class Journal {
 public:
  struct Entry {
    std::shared_ptr<const void> original;  ///< Keeps its address from being reused.
    std::any copy;
  };
  using Entries = std::unordered_map<const void*, Entry>;

  /// The first run: notes each state as it was when it was first touched.
  Journal() = default;
  /// The second: works on those notes, and on copies of the rest, so changes reach nobody else.
  explicit Journal(Entries notes) : entries_(std::move(notes)), replaying_(true) {}

  Entries take_notes() { return std::move(entries_); }

  /// `state`, or the copy that stands in for it under `journal`. The caller holds its mutex.
  template <class State>
  static State& find(Journal* journal, const std::shared_ptr<State>& state) {
    if (!journal) return *state;
    auto entry = journal->entries_.find(state.get());
    if (entry == journal->entries_.end()) {
      Entry first{state, find(journal->enclosing_, state)};
      entry = journal->entries_.emplace(state.get(), std::move(first)).first;
    }
    return journal->replaying_ ? std::any_cast<State&>(entry->second.copy)
                               : find(journal->enclosing_, state);
  }

 private:
  Entries entries_;
  bool replaying_ = false;
  Journal* enclosing_ = this_thread().journal;
  ScopedValue<Journal*> installed_{this_thread().journal, this};
};

/// A shared state, locked, as this thread sees it. Call none of a user's code meanwhile.
template <class State>
class Held {
 public:
  explicit Held(const std::shared_ptr<State>& state)
      : lock_(state->mutex), state_(&Journal::find(this_thread().journal, state)) {
    if (ThreadState& thread = this_thread(); thread.reader_call != 0) [[unlikely]] {
      if (thread.reader_call != state->mutex.made_in_reader) thread.note_use_of_state();
    }
  }

  State& operator*() const { return *state_; }
  State* operator->() const { return state_; }

 private:
  std::unique_lock<ForkSafeMutex> lock_;
  State* state_;
};

/// Several at once, locked in an order that cannot deadlock.
template <class State>
class HeldTogether {
 public:
  explicit HeldTogether(std::vector<std::shared_ptr<State>> states) {
    std::ranges::sort(states);
    states.erase(std::unique(states.begin(), states.end()), states.end());
    locks_.reserve(states.size());
    for (const auto& state : states) locks_.emplace_back(state->mutex);
  }

  State& operator[](const std::shared_ptr<State>& state) const {
    return Journal::find(this_thread().journal, state);
  }

 private:
  std::vector<std::unique_lock<ForkSafeMutex>> locks_;
};

}  // namespace spool::detail
