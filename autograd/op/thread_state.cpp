#include "autograd/op/thread_state.h"

#include <spool/error.h>
#include <spool/tape.h>

#include <atomic>

namespace spool::detail {

void ThreadState::note_use_of_state() {
  reader_used_state = true;
  if (reads_ahead) throw Error("DataLoader", "this sample must be read when its batch is due");
}

uint64_t ThreadState::next_serial() {
  static std::atomic<uint64_t> threads_seen = 0;
  if (last_serial == 0) last_serial = ++threads_seen << thread_shift;
  return ++last_serial;
}

RecordingPause::RecordingPause()
    : previous_(std::exchange(this_thread().paused_through, this_thread().next_serial())) {}

RecordingPause::~RecordingPause() { this_thread().paused_through = previous_; }

}  // namespace spool::detail
