// Attention that never holds more than a tile of its weights, in f32 and f64. These are shortcuts,
// which a backend may decline. No extent is 0.
#pragma once

#include <array>

#include "core/elements.h"

namespace spool::kernels {

/// y = softmax(scale q k' + bias) v, for each sample and head. A row of q, k, v or y has its heads
/// side by side. A query whose scores are all -inf gives zeros.
struct Attention {
  DType dtype;
  int64_t batch;
  int64_t heads;
  int64_t queries;
  int64_t keys;
  int64_t key_size;  ///< Of one head.
  int64_t value_size;
  double scale;
  bool causal;
  std::array<const void*, 3> qkv;
  std::array<int64_t, 3> row_steps;  ///< Of q, k and v, in elements.
  void* y;
  /// [batch, heads, 2, queries]: each query's largest score, and the factor that normalises its
  /// weights. A factor of 0 says that they are unknown.
  void* statistics;

  const void* bias = nullptr;
  std::array<int64_t, 3> bias_steps = {};  ///< For a sample, a head and a query.

  /// Dropout keeps a weight, times `gain`, if the wrapped product of its query's noise and its
  /// key's is at least `bound`.
  const int32_t* query_noise = nullptr;  ///< [batch, heads, queries], or null for no dropout.
  const int32_t* key_noise = nullptr;    ///< [batch, keys]
  int32_t bound = 0;
  double gain = 1;
};

struct AttentionGrad {
  Attention forward;  ///< Its `y` and `statistics` are read.
  const void* dy;
  std::array<void*, 3> gradients;  ///< Laid out as q, k and v are.
};

}  // namespace spool::kernels
