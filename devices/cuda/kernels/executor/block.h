// A block of GPU threads, written so that the host can run it too: as steps with a barrier after
// each, which the host takes one thread after another.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include "core/elements.h"
#include "devices/kernels/divide_up.h"

/// Unrolls the next loop on a GPU, where a thread hides latency by having several loads in flight.
#ifdef __CUDA_ARCH__
#define SPOOL_PRAGMA(text) _Pragma(#text)
#define SPOOL_UNROLL(times) SPOOL_PRAGMA(unroll times)
#define SPOOL_UNROLL_ALL _Pragma("unroll")
#else
#define SPOOL_UNROLL_ALL
#define SPOOL_UNROLL(times)
#endif

namespace spool::cuda {

using kernels::divide_up;

inline constexpr int warp_threads = 32;
/// An H100's. Work is split by this number on every GPU, so that sums keep their order.
inline constexpr int multiprocessors = 132;
inline constexpr int enough_blocks = 4 * multiprocessors;

struct Block {
  int index;
  int threads;  ///< A power of two.

  /// Every thread calls `step(thread)`, and then waits for the others.
  template <class Step>
  SPOOL_HD void each(const Step& step) const {
    finally(step);
#ifdef __CUDA_ARCH__
    __syncthreads();
#endif
  }

  /// The last step, which nobody waits for.
  template <class Step>
  SPOOL_HD void finally(const Step& step) const {
#ifdef __CUDA_ARCH__
    step(static_cast<int>(threadIdx.x));
#else
    // Out of order, so that a step that needs another barrier gives a wrong answer.
    for (int turn = 0; turn < threads; ++turn) step((turn * 37 + index % 64 + 11) % threads);
#endif
  }

  /// Whether this is the last of `blocks` to get here. That one sees all that the others wrote, and
  /// leaves `arrivals` at 0 again.
  SPOOL_HD bool arrives_last(uint32_t& arrivals, int blocks) const {
    const auto others = static_cast<uint32_t>(blocks - 1);
#ifdef __CUDA_ARCH__
    bool is_last = false;
    if (threadIdx.x == 0) {
      __threadfence();
      is_last = atomicInc(&arrivals, others) == others;
      __threadfence();
    }
    return __syncthreads_or(is_last);
#else
    arrivals = arrivals == others ? 0 : arrivals + 1;
    return arrivals == 0;
#endif
  }
};

/// What each thread keeps from one step to the next: on a GPU, in its registers.
template <class T, int threads>
struct PerThread {
#ifdef __CUDA_ARCH__
  T value;
  SPOOL_HD T& operator[](int /*thread*/) { return value; }
#else
  std::array<T, threads> values;
  SPOOL_HD T& operator[](int thread) { return values[thread]; }
#endif
};

/// Starts to copy `width` floats to shared memory, or to zero them if `from` is not to be read.
template <int width>
SPOOL_HD void start_copy(float* to, const float* from, bool reads) {
#if __CUDA_ARCH__ >= 800
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(to));
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(from),
               "n"(4 * width), "r"(reads ? 4 * width : 0));
#else
  for (int i = 0; i < width; ++i) to[i] = reads ? from[i] : 0;
#endif
}

/// Makes a group of the copies that this thread has started since the last group.
SPOOL_HD inline void group_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;");
#endif
}

/// Waits for all of this thread's groups but the newest `pending`.
template <int pending>
SPOOL_HD void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
#endif
}

}  // namespace spool::cuda
