#pragma once

#include <spool/error.h>

#include <mutex>

namespace spool::detail {

/// A mutex that `fork` waits for, so that a child finds it unlocked and what it guards whole. Never
/// hold one while a user's code runs, since that code may fork.
class SPOOL_API ForkSafeMutex {
 public:
  ForkSafeMutex();
  ForkSafeMutex(const ForkSafeMutex&) = delete;
  ForkSafeMutex& operator=(const ForkSafeMutex&) = delete;
  ~ForkSafeMutex();

  void lock() { mutex_.lock(); }
  bool try_lock() { return mutex_.try_lock(); }
  void unlock() { mutex_.unlock(); }

 private:
  static void lock_all();
  static void unlock_up_to(const ForkSafeMutex* end);

  std::mutex mutex_;
  // All that exist form a list.
  ForkSafeMutex* next_ = nullptr;
  ForkSafeMutex** link_to_this_ = nullptr;
};

}  // namespace spool::detail
