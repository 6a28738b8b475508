// Average pooling and depthwise convolution: weighted sums of taps. Part of window_routines.cpp.

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

/// Sets `sum[i]`, for each vector of a block, to the sum of its taps times `weight(tap, i)`.
template <class T, class Block, class Weight>
HWY_INLINE void sum_taps(const StencilJob& job, const Block& block, const Weight& weight,
                         Vector<T>* sum) {
  SPOOL_UNROLL for (int i = 0; i < Block::size; ++i) sum[i] = hn::Zero(Tag<T>());
  for_each_tap(block.taps, [&](const Stencil::Tap& tap) SPOOL_SIMD_LAMBDA {
    const T* from = block.tap_start(job.from, tap);
    SPOOL_UNROLL for (int i = 0; i < Block::size; ++i) {
      sum[i] = hn::MulAdd(block.read(from, i), weight(tap, i), sum[i]);
    }
  });
}

/// Stores `finish(sum, i)` for each of those sums.
template <class T, class Block, class Weight, class Finish>
HWY_INLINE void store_sums(const StencilJob& job, const Block& block, const Weight& weight,
                           const Finish& finish) {
  Vector<T> sum[Block::size];
  sum_taps<T>(job, block, weight, sum);
  SPOOL_UNROLL for (int i = 0; i < Block::size; ++i) block.store(job, i, finish(sum[i], i));
}

template <class T>
void average_groups(const AverageJob& shared, int64_t begin, int64_t end) {
  const auto average = [&](const AverageJob& job, const auto& block, int64_t,
                           int64_t target) SPOOL_SIMD_LAMBDA {
    const auto scale = hn::Set(Tag<T>(), static_cast<T>(job.scale));
    const T* divisors = static_cast<const T*>(job.factors) + target;
    store_sums<T>(
        job, block, [&](const Stencil::Tap&, int) SPOOL_SIMD_LAMBDA { return scale; },
        [&](Vector<T> sum, int i) SPOOL_SIMD_LAMBDA {
          return hn::Div(sum, hn::Set(Tag<T>(), divisors[i / block.vectors]));
        });
  };
  for_each_pool_block<T>(shared, begin, end, average);
}

template <class T>
void average_adjoint_groups(const AverageJob& shared, int64_t begin, int64_t end) {
  const auto spread = [&](const AverageJob& job, const auto& block, int64_t source,
                          int64_t) SPOOL_SIMD_LAMBDA {
    const T* shares = static_cast<const T*>(job.factors) + source;
    store_sums<T>(
        job, block,
        [&](const Stencil::Tap& tap, int i)
            SPOOL_SIMD_LAMBDA { return hn::Set(Tag<T>(), shares[tap.offset + i / block.vectors]); },
        [](Vector<T> sum, int) SPOOL_SIMD_LAMBDA { return sum; });
  };
  for_each_pool_block<T>(shared, begin, end, spread);
}

/// Swaps each lane c with lane c ^ `pairing`.
template <class T>
HWY_INLINE auto partner_lanes(int64_t pairing) {
  const hn::RebindToSigned<Tag<T>> integers;
  const auto partners = hn::Xor(hn::Iota(integers, 0), hn::Set(integers, pairing));
  return hn::IndicesFromVec(Tag<T>(), partners);
}

/// Serves the forward pass and the input gradient, which differ only in their stencil and filter.
template <class T>
void depthwise_groups(const DepthwiseJob& shared, int64_t begin, int64_t end) {
  const auto convolve = [&]<class Block>(const DepthwiseJob& job, const Block& block, int64_t,
                                         int64_t) SPOOL_SIMD_LAMBDA {
    const T* filter = static_cast<const T*>(job.filter) + block.first_channel;
    const auto weight = [&](const Stencil::Tap& tap, int i) SPOOL_SIMD_LAMBDA {
      return block.load(filter + tap.number * job.channels, block.across(i));
    };
    Vector<T> sum[Block::size];
    sum_taps<T>(job, block, weight, sum);
    for (int64_t pairing = 1; pairing < job.pairings.count; ++pairing) {
      filter += job.pairings.step;
      Vector<T> part[Block::size];
      sum_taps<T>(job, block, weight, part);
      const auto partners = partner_lanes<T>(pairing);
      SPOOL_UNROLL for (int i = 0; i < Block::size; ++i) {
        sum[i] = hn::Add(sum[i], hn::TableLookupLanes(part[i], partners));
      }
    }
    SPOOL_UNROLL for (int i = 0; i < Block::size; ++i) {
      if (job.accumulate) sum[i] = hn::Add(sum[i], block.load(job.to, block.target(i)));
      if (job.bias) sum[i] = hn::Add(sum[i], block.load(job.bias, block.channel(i)));
      block.store(job, i, job.relu ? relu(sum[i], static_cast<T>(job.ceiling)) : sum[i]);
    }
  };
  for_each_block<T, true>(shared, begin, end, convolve);
}

template <class T>
void filter_grad_groups(const FilterGradJob& shared, int64_t begin, int64_t end) {
  const Tag<T> d;
  const int64_t lead = prefetch_distance + Stencil::full_group * shared.channels * sizeof(T);
  const auto add = [&]<class Block>(const FilterGradJob& job, const Block& block, int64_t, int64_t)
                       SPOOL_SIMD_LAMBDA {
                         Vector<T> dy[Block::size];
                         SPOOL_UNROLL for (int i = 0; i < Block::size; ++i) {
                           dy[i] = block.load(job.dy, block.target(i));
                           if (block.across(i) * sizeof(T) % cache_line == 0) {
                             prefetch(job.dy, block.target(i) * sizeof(T) + lead);
                           }
                         }
                         T* filter = static_cast<T*>(job.to) + block.first_channel;
                         for (int64_t pairing = 0;; filter += job.pairings.step) {
                           for (const Stencil::Tap& tap : block.taps) {
                             const T* x = block.tap_start(job.from, tap);
                             T* totals = filter + tap.number * job.padded_channels;
                             SPOOL_UNROLL for (int v = 0; v < Block::vectors; ++v) {
                               T* total = totals + block.across(v);
                               auto sum = hn::LoadU(d, total);
                               SPOOL_UNROLL for (int i = v; i < Block::size; i += Block::vectors) {
                                 sum = hn::MulAdd(block.read(x, i), dy[i], sum);
                               }
                               hn::StoreU(sum, d, total);
                             }
                           }
                           if (++pairing == job.pairings.count) break;
                           // The lanes are those of the pairing before.
                           const auto partners = partner_lanes<T>(pairing ^ (pairing - 1));
                           SPOOL_UNROLL for (int i = 0; i < Block::size; ++i) dy[i] =
                               hn::TableLookupLanes(dy[i], partners);
                         }
                       };
  for_each_block<T, true>(shared, begin, end, add);
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
