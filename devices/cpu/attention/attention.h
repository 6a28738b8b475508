#pragma once

#include "devices/backend.h"

namespace spool::cpu {

/// The weights that are held at one time.
inline constexpr int64_t tile_queries = 32;
inline constexpr int64_t tile_keys = 128;

/// One instruction set's. They return whether what they wrote is finite.
struct AttentionRoutines {
  /// Counts through the blocks of `tile_queries` of each head of each sample.
  bool (*attend_blocks)(const kernels::Attention& attention, int64_t begin, int64_t end);
  bool (*differentiate_heads)(const kernels::AttentionGrad& grad, int64_t begin, int64_t end);
};

}  // namespace spool::cpu
