#pragma once

#include <cstdint>
#include <vector>

#include "autograd/tape/tape_memory.h"

namespace spool::detail {

inline constexpr int64_t no_slot = -1;

/// Numbers tensor identities in order of arrival. An open-addressing table, because every op looks
/// up every input and std::unordered_map would allocate for each.
class SlotTable {
 public:
  int64_t size() const { return size_; }

  int64_t find(uint64_t id) const { return buckets_[position(id)].slot; }

  /// Returns the slot of `id`, which gets the next one if it is new.
  int64_t insert(uint64_t id) {
    if (2 * size_ >= std::ssize(buckets_)) grow();
    Bucket& bucket = buckets_[position(id)];
    if (bucket.slot == no_slot) bucket = {id, size_++};
    return bucket.slot;
  }

 private:
  struct Bucket {
    uint64_t id = 0;
    int64_t slot = no_slot;
  };

  std::size_t position(uint64_t id) const {
    constexpr uint64_t golden_ratio = 0x9E3779B97F4A7C15;
    std::size_t index = id * golden_ratio >> shift_;
    while (buckets_[index].slot != no_slot && buckets_[index].id != id) {
      index = (index + 1) & (buckets_.size() - 1);
    }
    return index;
  }

  void grow() {
    std::pmr::vector<Bucket> old(4 * buckets_.size(), tape_memory());
    old.swap(buckets_);
    shift_ -= 2;
    for (const Bucket& bucket : old) {
      if (bucket.slot != no_slot) buckets_[position(bucket.id)] = bucket;
    }
  }

  int shift_ = 64 - 6;
  std::pmr::vector<Bucket> buckets_{64, tape_memory()};
  int64_t size_ = 0;
};

}  // namespace spool::detail
