#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

namespace spool::cpu {

/// Memory that a thread's next kernels will touch, in order. Its kernels fetch that into the cache
/// while they compute, when the bus would be idle.
class Upcoming {
 public:
  using Bytes = std::span<const std::byte>;

  /// Null unless the thread has been told.
  static Upcoming*& of_this_thread() {
    thread_local constinit Upcoming* upcoming = nullptr;
    return upcoming;
  }

  void append(Bytes region) {
    regions_.push_back(region);
    starts_.push_back(starts_.back() + region.size());
  }

  /// The regions before `index` have been touched, or are about to be.
  void skip_to(std::size_t index) {
    // Any further, and what was fetched would crowd out what is in use.
    constexpr std::size_t most_ahead = 300 << 10;
    next_ = std::max(next_, index);
    fetched_ = std::max(fetched_, starts_[index]);
    limit_ = std::min(starts_[index] + most_ahead, starts_.back());
  }

  /// The next bytes to fetch, which lie in one region.
  Bytes take(std::size_t most) {
    if (fetched_ >= limit_) return {};
    const std::size_t end = std::min({fetched_ + most, starts_[next_ + 1], limit_});
    const Bytes taken = regions_[next_].subspan(fetched_ - starts_[next_], end - fetched_);
    fetched_ = end;
    if (end == starts_[next_ + 1]) ++next_;
    return taken;
  }

 private:
  std::vector<Bytes> regions_;
  std::vector<std::size_t> starts_ = {0};  ///< Positions count the bytes of all regions in a row.
  std::size_t next_ = 0;
  std::size_t fetched_ = 0;
  std::size_t limit_ = 0;
};

}  // namespace spool::cpu
