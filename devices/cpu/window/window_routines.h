// The SIMD inner loops of pools and depthwise convolutions.
#pragma once

#include "devices/cpu/window/stencil.h"

namespace spool::cpu {

/// A gather reads several rows by turns, which the CPU's own prefetcher follows poorly. So the
/// source is also asked for in plain order, somewhat before the gather gets there.
struct ReadAhead {
  int64_t lead = 0;  ///< In bytes.
  double pace = 0;   ///< Source bytes for each target element, or 0 for no reading ahead.
};

/// A gather from one channels-last tensor into another.
struct StencilJob {
  const Stencil* stencil;
  int64_t channels;
  const void* from;
  void* to;
  bool stream = false;  ///< Every pixel of `to` is whole cache lines, to be written past the cache.
  bool has_large_groups = false;
  ReadAhead read_ahead = {};
};

struct MaxJob : StencilJob {
  bool propagate_nans;
  void* winners;      ///< May be null.
  bool wide_winners;  ///< i64 in place of u8.
};

struct RouteJob : StencilJob {
  const uint8_t* winners;
  const uint8_t* winners_end;
};

struct AverageJob : StencilJob {
  /// For each of a sample's outputs: its divisor, or for the adjoint the reciprocal of that.
  const void* factors;
  /// Multiplies each term of an average, lest the sum overflow. The divisors include it.
  double scale;
};

/// A filter of narrow groups is `count` depthwise ones, `step` elements apart. Number p joins each
/// channel c of the source to channel c ^ p of the target.
struct Pairings {
  int64_t count;
  int64_t step;
};

struct DepthwiseJob : StencilJob {
  Pairings pairings;
  const void* filter;
  const void* bias;  ///< May be null.
  bool relu;
  double ceiling;
  bool accumulate;
};

/// Adds x * dy to `to`, which is [pairings, taps, padded_channels]. `from` is x.
struct FilterGradJob : StencilJob {
  Pairings pairings;
  const void* dy;
  int64_t padded_channels;  ///< Whole vectors on any target.
};

/// Each handles the stencil's groups from `begin` to `end`.
struct WindowRoutines {
  template <class Job>
  using Routine = void (*)(const Job& job, int64_t begin, int64_t end);

  int64_t lanes;
  Routine<MaxJob> max;
  Routine<MaxJob> max_with_winners;
  Routine<RouteJob> route;
  Routine<AverageJob> average;
  Routine<AverageJob> average_adjoint;
  Routine<DepthwiseJob> depthwise;
  Routine<FilterGradJob> filter_grad;
};

/// Null unless the CPU has SIMD and the dtype is f32 or f64.
const WindowRoutines* window_routines(DType dtype);

}  // namespace spool::cpu
