// Max pooling and its gradient. Part of window_routines.cpp.

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

/// `v > best ? v : best`, which is exactly what x86's maximum gives.
template <class V>
HWY_INLINE V raised(V best, V v) {
  return HWY_ARCH_X86 ? hn::Max(v, best) : hn::IfThenElse(hn::Gt(v, best), v, best);
}

template <class T, class Lanes>
HWY_INLINE void store_winners(const MaxJob& job, Lanes lanes, Vector<Word<T>> winners,
                              int64_t target) {
  if (HWY_LIKELY(!job.wide_winners)) {
    store_as_bytes<T>(lanes, winners, static_cast<uint8_t*>(job.winners) + target);
    return;
  }
  Word<T> numbers[lane_count<T>];
  hn::StoreU(winners, Tag<Word<T>>(), numbers);
  int64_t count = lane_count<T>;
  if constexpr (std::is_same_v<Lanes, FirstLanes>) count = lanes.count;
  for (int64_t i = 0; i < count; ++i) static_cast<int64_t*>(job.winners)[target + i] = numbers[i];
}

/// One vector of one output, by the full rules for NaN.
template <class T>
void careful_max(const MaxJob& job, ListedTaps taps, int64_t source, int64_t target,
                 int64_t channel) {
  const Tag<T> d;
  const Tag<Word<T>> words;
  const FirstLanes lanes{HWY_MIN(lane_count<T>, job.channels - channel)};
  const T* x = static_cast<const T*>(job.from) + source;
  auto best = lanes.load(d, x);
  auto winner = hn::Set(words, taps[0].number);
  for (const Stencil::Tap& tap : taps.subspan(1)) {
    const auto v = lanes.load(d, x + tap.offset * job.channels);
    // With a NaN on either side, `v` wins unless this one is the NaN.
    const auto decisive = job.propagate_nans ? best : v;
    const auto wins = hn::AndNot(hn::Le(v, best), hn::Eq(decisive, decisive));
    best = hn::IfThenElse(wins, v, best);
    winner = hn::IfThenElse(hn::RebindMask(words, wins), hn::Set(words, tap.number), winner);
  }
  lanes.store(best, d, static_cast<T*>(job.to) + target);
  if (job.winners) store_winners<T>(job, lanes, winner, target);
}

template <class T>
HWY_NOINLINE void careful_max_groups(const MaxJob& job, int64_t begin, int64_t end) {
  Stencil::Cursor at(*job.stencil, begin);
  for (int64_t group = begin; group < end; ++group, at.advance()) {
    for (int64_t i = 0; i < at.rows() * at.columns(); ++i) {
      const int64_t row = i / at.columns();
      const int64_t column = i % at.columns();
      const int64_t source = at.source() + row * job.stencil->source_row_spacing() +
                             column * job.stencil->source_spacing();
      const int64_t target = at.target() + row * job.stencil->target_row_spacing() + column;
      for (int64_t c = 0; c < job.channels; c += lane_count<T>) {
        careful_max<T>(job, at.taps(), source * job.channels + c, target * job.channels + c, c);
      }
    }
  }
}

/// One comparison for each tap is right unless a lane starts with a NaN, or meets one that is to
/// win. A stretch of groups whose sum shows such a NaN is done again with care.
template <class T, bool keeps_winners>
void max_groups(const MaxJob& shared, int64_t begin, int64_t end) {
  const Tag<T> d;
  const Tag<Word<T>> words;
  const auto pool = [&]<class Block>(const MaxJob& job, const Block& block, int64_t,
                                     int64_t) SPOOL_SIMD_LAMBDA {
    Vector<T> best[Block::size];
    Vector<Word<T>> winner[Block::size];
    SPOOL_UNROLL for (int i = 0; i < Block::size; ++i) {
      best[i] = block.read(block.tap_start(job.from, block.taps.front()), i);
      winner[i] = hn::Set(words, block.taps.front().number);
    }
    for_each_tap<1>(block.taps, [&](const Stencil::Tap& tap) SPOOL_SIMD_LAMBDA {
      const T* x = block.tap_start(job.from, tap);
      const auto number = hn::Set(words, tap.number);
      SPOOL_UNROLL for (int i = 0; i < Block::size; ++i) {
        const auto v = block.read(x, i);
        winner[i] = hn::IfThenElse(hn::RebindMask(words, hn::Gt(v, best[i])), number, winner[i]);
        best[i] = raised(best[i], v);
      }
    });

    SPOOL_UNROLL for (int i = 0; i < Block::size; ++i) {
      block.store(job, i, best[i]);
      if (keeps_winners) store_winners<T>(job, block.lanes, winner[i], block.target(i));
    }

    auto total = best[0];
    SPOOL_UNROLL for (int i = 1; i < Block::size; ++i) total = hn::Add(total, best[i]);
    if (HWY_UNLIKELY(job.propagate_nans)) {
      for_each_tap<1>(block.taps, [&](const Stencil::Tap& tap) SPOOL_SIMD_LAMBDA {
        const T* x = block.tap_start(job.from, tap);
        auto of_tap = block.read(x, 0);
        SPOOL_UNROLL for (int i = 1; i < Block::size; ++i) of_tap =
            hn::Add(of_tap, block.read(x, i));
        total = hn::Add(total, of_tap);
      });
    }
    return total;
  };
  constexpr int64_t stretch = 128;
  for (int64_t first = begin; first < end; first += stretch) {
    const int64_t last = HWY_MIN(first + stretch, end);
    if (!hn::AllFalse(d, hn::IsNaN(for_each_pool_block<T>(shared, first, last, pool)))) {
      careful_max_groups<T>(shared, first, last);
    }
  }
}

template <class T>
void route_groups(const RouteJob& shared, int64_t begin, int64_t end) {
  const Tag<T> d;
  const auto route = [&]<class Block>(const RouteJob& job, const Block& block, int64_t,
                                      int64_t) SPOOL_SIMD_LAMBDA {
    Vector<T> sum[Block::size];
    SPOOL_UNROLL for (int i = 0; i < Block::size; ++i) sum[i] = hn::Zero(d);
    for_each_tap(block.taps, [&](const Stencil::Tap& tap) SPOOL_SIMD_LAMBDA {
      const T* dy = block.tap_start(job.from, tap);
      const auto* winners = block.template tap_start<uint8_t>(job.winners, tap);
      const auto number = hn::Set(Tag<Word<T>>(), tap.number);
      SPOOL_UNROLL for (int i = 0; i < Block::size; ++i) {
        const uint8_t* bytes = winners + block.within_tap(i);
        // Part of a vector of bytes is slow to load, and the other lanes do no harm.
        const bool has_room = std::is_same_v<decltype(block.lanes), AllLanes> ||
                              job.winners_end - bytes >= lane_count<T>;
        const auto winner = HWY_LIKELY(has_room) ? load_bytes<T>(AllLanes{}, bytes)
                                                 : load_bytes<T>(block.lanes, bytes);
        const auto won = hn::RebindMask(d, hn::Eq(winner, number));
        sum[i] = hn::IfThenElse(won, hn::Add(sum[i], block.read(dy, i)), sum[i]);
      }
    });
    SPOOL_UNROLL for (int i = 0; i < Block::size; ++i) block.store(job, i, sum[i]);
  };
  for_each_pool_block<T>(shared, begin, end, route);
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
