// Everything that autograd knows about the calling thread.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

namespace spool::detail {

class Journal;
class Mapping;
class OpObserver;
class OpQueue;
class Recording;

struct ThreadState {
  Recording* innermost = nullptr;  ///< The open recordings, linked outwards.
  uint64_t last_serial = 0;
  uint64_t paused_through = 0;  ///< Recordings with a serial up to this one are hidden.
  OpObserver* observer = nullptr;
  OpQueue* queue = nullptr;
  Journal* journal = nullptr;
  Mapping* mapping = nullptr;         ///< The open calls of vmap, linked outwards.
  const char* backward_of = nullptr;  ///< The op whose gradient rule is running.
  uint64_t reader_call = 0;           ///< A serial for the running call of a loader's reader, or 0.
  /// Whether that call has used a parameter, an optimiser or the like that it did not make.
  bool reader_used_state = false;
  bool reads_ahead = false;  ///< Then it may not, since a step could be changing that state.

  /// Throws if it may not.
  void note_use_of_state();

  /// Serials rise on each thread, and their high bits tell threads apart.
  uint64_t next_serial();
  bool issued(uint64_t serial) const {
    return serial >> thread_shift == last_serial >> thread_shift;
  }

  static constexpr int thread_shift = 40;
};

inline ThreadState& this_thread() {
  thread_local constinit ThreadState state;
  return state;
}

/// Puts a `Self` at the head of one of its thread's lists. It may leave in any order, and from
/// another thread once its own has ended or is not running ops.
template <class Self, Self* ThreadState::* innermost>
class ThreadLink {
 public:
  ThreadLink(const ThreadLink&) = delete;
  ThreadLink& operator=(const ThreadLink&) = delete;

  Self* enclosing() const { return enclosing_; }

 protected:
  explicit ThreadLink(Self* self)
      : self_(self), enclosing_(std::exchange(this_thread().*innermost, self)) {
    thread_local const ThreadEnd end;
  }
  ~ThreadLink() { leave_thread(); }

  void leave_thread() {
    ThreadState* home = std::exchange(home_, nullptr);
    // The main thread's list is still in use while static objects are destroyed.
    if (!home) home = &this_thread();
    Self** link = &(home->*innermost);
    while (*link && *link != self_) link = &(*link)->enclosing_;
    if (*link) *link = enclosing_;
  }

 private:
  struct ThreadEnd {
    ~ThreadEnd() {
      for (Self* link = this_thread().*innermost; link; link = link->enclosing_) {
        link->home_ = nullptr;
      }
    }
  };

  Self* self_;
  Self* enclosing_;
  ThreadState* home_ = &this_thread();  ///< Null once it has left, or its thread has ended.
};

/// Sets a variable until the end of the scope.
template <class T>
class ScopedValue {
 public:
  ScopedValue(T& variable, std::type_identity_t<T> value)
      : variable_(variable), previous_(std::exchange(variable, value)) {}
  ScopedValue(const ScopedValue&) = delete;
  ScopedValue& operator=(const ScopedValue&) = delete;
  ~ScopedValue() { variable_ = previous_; }

 private:
  T& variable_;
  T previous_;
};

}  // namespace spool::detail
