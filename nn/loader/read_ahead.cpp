#include "nn/loader/read_ahead.h"

#include <spool/runtime.h>

#include <algorithm>
#include <functional>
#include <set>

#include "autograd/op/thread_state.h"
#include "devices/cpu/parallel.h"

namespace spool::detail {
namespace {

// Handing a batch over takes about 20 µs, so a loop that keeps being this quick reads its own.
constexpr std::chrono::microseconds quick_round(100);
constexpr int64_t most_quick_rounds = 64;

/// `exit` destroys this before any static object that a reader may be using.
struct StartedByThisThread {
  std::set<std::weak_ptr<ReadAhead>, std::owner_less<>> loaders;

  void add(const std::weak_ptr<ReadAhead>& loader) {
    if (loaders.insert(loader).second)
      std::erase_if(loaders, std::mem_fn(&std::weak_ptr<ReadAhead>::expired));
  }

  ~StartedByThisThread() {
    for (const auto& loader : loaders) {
      if (const auto alive = loader.lock()) alive->stop();
    }
  }
};

}  // namespace

std::shared_ptr<ReadAhead> ReadAhead::make() {
  return {new ReadAhead, [](ReadAhead* ahead) {
            if (!ahead->is_forked()) delete ahead;
          }};
}

ReadAhead::~ReadAhead() {
  stop();
  {
    const std::scoped_lock lock(mutex_);
    is_closing_ = true;
  }
  work_arrived_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

Batch ReadAhead::take(int64_t position, int64_t last, Prepare prepare) {
  std::shared_ptr<Reading> reading = await(position, last, prepare);
  if (reading && !reading->used_state()) return reading->result();

  stop();
  reading = prepare(position);
  cpu::parallel_for(reading->parts(), 1, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) reading->read_part(part);
  });
  // This loader may itself be part of a reader.
  if (reading->used_state()) this_thread().reader_used_state = reader_uses_state_ = true;
  Batch batch = reading->result();
  const std::scoped_lock lock(mutex_);
  queue(position + 1, last, prepare);
  return batch;
}

std::shared_ptr<Reading> ReadAhead::await(int64_t position, int64_t last, Prepare prepare) {
  std::unique_lock lock(mutex_);
  const auto now = std::chrono::steady_clock::now();
  quick_rounds_ = now - std::exchange(last_taken_, now) < quick_round ? quick_rounds_ + 1 : 0;
  const auto next = std::ranges::find(jobs_, false, &Job::is_awaited);
  if (next == jobs_.end() || (*next)->position != position) return nullptr;
  const std::shared_ptr<Job> job = *next;  // NOLINT(performance-*): it leaves the list.
  queue(jobs_.back()->position + 1, last, prepare);
  job->is_awaited = true;
  work_done_.wait(lock, [&] { return job->readers == 0 && job->is_complete; });
  jobs_.remove(job);
  return std::move(job->reading);
}

void ReadAhead::queue(int64_t first, int64_t last, Prepare prepare) {
  if (first > last || reader_uses_state_ || quick_rounds_ > most_quick_rounds) return;
  thread_local StartedByThisThread started;
  started.add(weak_from_this());
  try {
    while (std::ssize(threads_) < num_threads()) threads_.emplace_back([this] { work(); });
  } catch (const std::system_error&) {
    if (threads_.empty()) return;  // The system has no thread to spare, so the caller reads.
  }
  for (int64_t position = first; position <= last; ++position) {
    jobs_.push_back(std::make_shared<Job>(position, prepare(position)));
  }
  work_arrived_.notify_all();
}

void ReadAhead::stop() noexcept {
  if (is_forked()) return;
  std::unique_lock lock(mutex_);
  std::list<std::shared_ptr<Job>> dropped;
  for (auto job = jobs_.begin(); job != jobs_.end();) {
    const auto here = job++;
    if ((*here)->is_awaited) continue;
    (*here)->next_part = (*here)->parts;
    dropped.splice(dropped.end(), jobs_, here);
  }
  work_done_.wait(lock, [&] { return std::ranges::none_of(dropped, &Job::readers); });
}

void ReadAhead::work() {
  cpu::keep_loops_on_this_thread();
  this_thread().reads_ahead = true;
  std::unique_lock lock(mutex_);
  while (!is_closing_) {
    const auto open =
        std::ranges::find_if(jobs_, [](const auto& job) { return job->next_part < job->parts; });
    if (open == jobs_.end()) {
      work_arrived_.wait(lock);
      continue;
    }
    const std::shared_ptr<Job> job = *open;  // NOLINT(performance-*): it may leave the list.
    Reading& reading = *job->reading;
    ++job->readers;
    lock.unlock();
    reading.adopt_float_modes();
    bool completed = false;
    for (int64_t part = job->next_part++; part < job->parts; part = job->next_part++) {
      completed = reading.read_part(part);
    }
    lock.lock();
    job->is_complete |= completed;
    if (--job->readers == 0) work_done_.notify_all();
  }
}

}  // namespace spool::detail
