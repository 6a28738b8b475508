#include "core/fork_safe_mutex.h"

#include <pthread.h>

#include <thread>
#include <utility>

namespace spool::detail {
namespace {

constinit std::mutex mutex_list_guard;
constinit ForkSafeMutex* newest_mutex = nullptr;

}  // namespace

ForkSafeMutex::ForkSafeMutex() {
  constexpr auto unlock_all = [] { unlock_up_to(nullptr); };
  [[maybe_unused]] static const int once = pthread_atfork(lock_all, unlock_all, unlock_all);
  const std::scoped_lock lock(mutex_list_guard);
  next_ = std::exchange(newest_mutex, this);
  link_to_this_ = &newest_mutex;
  if (next_) next_->link_to_this_ = &next_;
}

ForkSafeMutex::~ForkSafeMutex() {
  const std::scoped_lock lock(mutex_list_guard);
  *link_to_this_ = next_;
  if (next_) next_->link_to_this_ = link_to_this_;
}

// Threads nest these in no fixed order, so waiting for one while holding others could deadlock.
void ForkSafeMutex::lock_all() {
  while (true) {
    mutex_list_guard.lock();
    ForkSafeMutex* busy = newest_mutex;
    while (busy && busy->try_lock()) busy = busy->next_;
    if (!busy) return;
    unlock_up_to(busy);
    std::this_thread::yield();
  }
}

void ForkSafeMutex::unlock_up_to(const ForkSafeMutex* end) {
  for (ForkSafeMutex* held = newest_mutex; held != end; held = held->next_) held->unlock();
  mutex_list_guard.unlock();
}

}  // namespace spool::detail
