#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

namespace spool::cpu {

/// Memory that a thread's next kernels will touch, in order. Its products fetch that into the cache
/// while they multiply, when the bus would be idle.
struct Upcoming {
  using Bytes = std::span<const std::byte>;

  /// Removes up to `most` bytes from the first region that has any left.
  Bytes take(std::size_t most) {
    while (!regions.empty() && regions.front().empty()) regions = regions.subspan(1);
    if (regions.empty()) return {};
    const Bytes taken = regions.front().first(std::min(most, regions.front().size()));
    regions.front() = regions.front().subspan(taken.size());
    return taken;
  }

  static Upcoming& of_this_thread() {
    thread_local constinit Upcoming upcoming;
    return upcoming;
  }

  std::span<Bytes> regions = {};
};

}  // namespace spool::cpu
