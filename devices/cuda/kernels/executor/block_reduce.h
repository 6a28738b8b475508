// A reduction in one launch. Who adds what depends on the extents alone, and so does the result.
#pragma once

#include <algorithm>
#include <bit>

#include "devices/cuda/kernels/executor/block.h"
#include "devices/kernels/walk.h"
#include "devices/portable/rules/reducer.h"

namespace spool::cuda {

/// A block's threads are [strips, lanes, width]: a strip is `width` neighbouring outputs, and the
/// lanes share out the elements of each. A team of `parts` blocks has the same strips.
struct ReduceShares {
  static constexpr int threads = 256;

  ReduceShares(const kernels::AxisExtents& extents, int value_bytes) {
    const auto log2_above = [](int64_t count) {
      return static_cast<int>(std::bit_width(static_cast<uint64_t>(count - 1)));
    };
    // A team's last block reads all of the team's totals, so wide values come in narrow strips.
    width_bits = log2_above(std::min<int64_t>({extents.inner, warp_threads, 256 / value_bytes}));
    strips_across = divide_up(extents.inner, 1 << width_bits);
    const int64_t strips = extents.outer * strips_across;
    // The threads for each output: enough to fill the GPU and to read whole sectors, but with four
    // elements each unless the input is tiny.
    const int64_t to_fill = divide_up(enough_blocks * threads, strips << width_bits);
    const int64_t to_coalesce = std::max(1, 8 >> width_bits);
    const int64_t wanted = std::min(divide_up(extents.length, extents.count() > threads ? 4 : 1),
                                    std::max(to_fill, to_coalesce));
    lane_bits = log2_above(std::min<int64_t>(wanted, threads >> width_bits));
    teams = divide_up(strips, threads >> width_bits >> lane_bits);
    parts = static_cast<int>(std::max<int64_t>(1, wanted >> lane_bits));
  }

  int width_bits;
  int lane_bits;
  int parts;
  int64_t strips_across;
  int64_t teams;
};

template <class Reducer>
struct ReduceBody {
  using Value = typename Reducer::Value;
  static constexpr int threads = ReduceShares::threads;
  static constexpr int resident_blocks = 2;
  using Shared = std::array<Value, threads>;

  Reducer reducer;
  kernels::AxisExtents extents;
  ReduceShares shares;
  Value* partials;     ///< [parts, outputs]
  uint32_t* arrivals;  ///< For each team.

  struct Seat {
    int lane;
    int64_t output;  ///< Negative for a thread that has none.
    int64_t offset;  ///< Of the output's first element.
  };

  SPOOL_HD void operator()(Block block, Shared& totals) const {
    const int team = block.index / shares.parts;
    const int part = block.index % shares.parts;
    const int64_t outputs = extents.outer * extents.inner;
    PerThread<Seat, threads> seats;
    block.each([&](int thread) {
      const Seat seat = seats[thread] = seat_of(team, thread);
      const int64_t first = (int64_t{part} << shares.lane_bits) + seat.lane;
      if (seat.output < 0 || first >= extents.length) return;
      with_loader(seat.output, [&](const auto& load) {
        totals[thread] = fold(first, int64_t{shares.parts} << shares.lane_bits, extents.length,
                              [&](int64_t along) {
                                return load(portable::ReducePosition{
                                    seat.offset + along * extents.inner, along, seat.output});
                              });
      });
    });
    join_lanes(block, seats, totals, extents.length);

    if (shares.parts > 1) {
      block.each([&](int thread) {
        const Seat& seat = seats[thread];
        if (seat.output < 0 || seat.lane > 0) return;
        partials[part * outputs + seat.output] = totals[thread];
      });
      if (!block.arrives_last(arrivals[team], shares.parts)) return;
      block.each([&](int thread) {
        const Seat& seat = seats[thread];
        if (seat.output < 0 || seat.lane >= shares.parts) return;
        totals[thread] = fold(seat.lane, int64_t{1} << shares.lane_bits, shares.parts,
                              [&](int64_t from) { return partials[from * outputs + seat.output]; });
      });
      join_lanes(block, seats, totals, shares.parts);
    }
    block.finally([&](int thread) {
      const Seat& seat = seats[thread];
      if (seat.output >= 0 && seat.lane == 0) reducer.store(seat.output, totals[thread]);
    });
  }

  SPOOL_HD Seat seat_of(int team, int thread) const {
    const int64_t strip =
        (int64_t{team} * threads + thread) >> shares.width_bits >> shares.lane_bits;
    const int64_t outer =
        extents.outer == 1 ? strip >= shares.strips_across : strip / shares.strips_across;
    const int64_t inner = ((strip - outer * shares.strips_across) << shares.width_bits) +
                          (thread & ((1 << shares.width_bits) - 1));
    const bool has_output = outer < extents.outer && inner < extents.inner;
    return {thread >> shares.width_bits & ((1 << shares.lane_bits) - 1),
            has_output ? outer * extents.inner + inner : -1,
            outer * extents.length * extents.inner + inner};
  }

  /// A reducer with its own `with_loader` can work out once what all of an output's loads need.
  template <class Use>
  SPOOL_HD void with_loader(int64_t output, const Use& use) const {
    if constexpr (requires { reducer.with_loader(output, use); }) {
      reducer.with_loader(output, use);
    } else {
      use([&](portable::ReducePosition at) { return reducer.load(at); });
    }
  }

  /// Reads four at a time, so that their loads are in flight together.
  template <class Read>
  SPOOL_HD Value fold(int64_t at, int64_t step, int64_t end, const Read& read) const {
    const auto four_from = [&](int64_t first) {
      return reducer.combine(reducer.combine(read(first), read(first + step)),
                             reducer.combine(read(first + 2 * step), read(first + 3 * step)));
    };
    const bool has_four = at + 3 * step < end;
    Value total = has_four ? four_from(at) : read(at);
    SPOOL_UNROLL(1)
    for (at += has_four ? 4 * step : step; at + 3 * step < end; at += 4 * step) {
      total = reducer.combine(total, four_from(at));
    }
    SPOOL_UNROLL(1)
    for (; at < end; at += step) total = reducer.combine(total, read(at));
    return total;
  }

  /// Leaves in lane 0 the total of the first `filled` lanes, or of all.
  SPOOL_HD void join_lanes(Block block, PerThread<Seat, threads>& seats, Shared& totals,
                           int64_t filled) const {
    for (int half = 1 << shares.lane_bits >> 1; half > 0; half /= 2) {
      if (half >= filled) continue;
      block.each([&](int thread) {
        const Seat& seat = seats[thread];
        if (seat.output < 0 || seat.lane >= half || seat.lane + half >= filled) return;
        totals[thread] =
            reducer.combine(totals[thread], totals[thread + (half << shares.width_bits)]);
      });
    }
  }
};

}  // namespace spool::cuda
