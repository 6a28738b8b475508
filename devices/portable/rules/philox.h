// Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
#pragma once

#include "core/elements.h"

namespace spool::portable {

/// 128 bits. The paper's four 32-bit words run from the low end of `low` to the high end of `high`.
struct PhiloxBlock {
  uint64_t low;
  uint64_t high;
};

SPOOL_HD inline PhiloxBlock philox(PhiloxBlock counter, uint64_t key) {
  auto key_low = static_cast<uint32_t>(key);
  auto key_high = static_cast<uint32_t>(key >> 32);
  for (int round = 0; round < 10; ++round) {
    const uint64_t low_product = (counter.low & 0xFFFFFFFF) * 0xD2511F53;
    const uint64_t high_product = (counter.high & 0xFFFFFFFF) * 0xCD9E8D57;
    counter = {high_product << 32 | (high_product >> 32 ^ counter.low >> 32 ^ key_low),
               low_product << 32 | (low_product >> 32 ^ counter.high >> 32 ^ key_high)};
    key_low += 0x9E3779B9;
    key_high += 0xBB67AE85;
  }
  return counter;
}

}  // namespace spool::portable
