#pragma once

#include <cstdint>

namespace spool::graph {

/// What `compile` may do. Tests change these, to force each fusion on small tensors and to turn it
/// off.
struct Switches {
  bool keeps_weights = true;
  bool fuses_epilogues = true;
  bool fuses_bands = true;
  bool masks_pooled_gradients = true;
  bool runs_blocks = true;
  bool reorders = true;
  bool minds_memory = true;
  /// An op on less than this stays in the cache anyway, and waits only for its inputs.
  int64_t least_bytes = 256 << 10;
  /// What a block of rows may touch in all.
  int64_t block_bytes = 1 << 20;
  /// Ops are fused only if they make this many blocks, so that every core has some.
  int64_t least_blocks = 16;

  /// Blocks gain nothing unless some tensor outgrows the cores' own caches.
  int64_t least_cut_bytes() const { return 8 * least_bytes; }

  bool operator==(const Switches&) const = default;
};

inline constinit Switches switches;

}  // namespace spool::graph
