// How the kernels that are bound by memory share out their work and write their results.
#pragma once

#include <hwy/cache_control.h>
#include <spool/dtype.h>

#include <cstddef>
#include <cstdint>

#include "devices/cpu/parallel.h"
#include "devices/kernels/divide_up.h"

namespace spool::cpu {

inline constexpr int64_t cache_line = 64;
/// The most lanes that a vector of f32 has on any target.
inline constexpr int64_t widest_vector = 16;
/// Rows this short would leave most of a vector empty.
inline constexpr int64_t thin_side = 4;

/// Whether a kernel that reads and writes `bytes` in all should write past the cache. Its result
/// would not stay there anyway, and the CPU is spared reading what is about to be overwritten.
constexpr bool outgrows_cache(int64_t bytes) { return bytes >= int64_t{24} << 20; }

/// Only whole cache lines gain from being streamed.
inline bool is_whole_lines(const void* start, int64_t bytes) {
  return (reinterpret_cast<uintptr_t>(start) | static_cast<uintptr_t>(bytes)) % cache_line == 0;
}

/// Other threads may see streamed stores only after this.
inline void finish_stores(bool streamed) {
  if (streamed) hwy::FlushStream();
}

/// Asks for the cache line that is `bytes` away from `data`. It need not exist.
[[gnu::always_inline]] inline void prefetch(const void* data, int64_t bytes) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(data) + static_cast<uintptr_t>(bytes);
  __builtin_prefetch(reinterpret_cast<const void*>(address));  // NOLINT(performance-no-int-to-ptr)
}

/// How far ahead of its use a line must be asked for, to have come from memory by then.
inline constexpr int64_t prefetch_distance = 4096;

inline const void* advanced(const void* data, int64_t elements, DType dtype) {
  return static_cast<const std::byte*>(data) + elements * size_of(dtype);
}
inline void* advanced(void* data, int64_t elements, DType dtype) {
  return static_cast<std::byte*>(data) + elements * size_of(dtype);
}

/// Below this many elements, the portable kernel is done before a tuned one has set out.
inline constexpr int64_t fewest_tuned_elements = 16;

/// Calls `body(begin, end)` in parallel on ranges of [0, count) that split between cache lines.
/// `stream` says whether it writes past the cache.
template <class Body>
void parallel_elements(int64_t count, int64_t cost, bool stream, const Body& body) {
  constexpr int64_t unit = 256;
  parallel_for(kernels::divide_up(count, unit), grain_for(unit * cost),
               [&](int64_t first, int64_t last) {
                 body(first * unit, last * unit < count ? last * unit : count);
                 finish_stores(stream);
               });
}

}  // namespace spool::cpu
