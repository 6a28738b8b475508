// The loop that all window kernels share. Part of window_routines.cpp.

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

using ListedTaps = std::span<const Stencil::Tap>;

/// Calls `body(tap)` on each from number `first` on. A span of fixed length is unrolled, so that
/// its numbers can stay in registers from block to block.
template <size_t first = 0, size_t count, class Body>
HWY_INLINE void for_each_tap(std::span<const Stencil::Tap, count> taps, const Body& body) {
  if constexpr (count == std::dynamic_extent) {
    for (const Stencil::Tap& tap : taps.subspan(first)) body(tap);
  } else if constexpr (first < count) {
    body(taps[first]);
    for_each_tap<first + 1>(taps, body);
  }
}

/// The same `vectors` vectors of channels in `pixels` of a group's pixels. Working on several at
/// once spreads the cost of looking up a tap, and hides the latency of a chain of taps.
template <class T, int pixel_count, int vector_count, class Lanes, class Taps>
struct WindowBlock {
  static constexpr int pixels = pixel_count;
  static constexpr int vectors = vector_count;
  static constexpr int size = pixels * vectors;

  Taps taps;
  int64_t channels;
  int64_t first_channel;
  /// Of the block's first element.
  int64_t first_source;
  int64_t first_target;
  /// In elements, from one of its pixels to the next.
  int64_t source_step;
  int64_t target_step;
  Lanes lanes;

  /// With held taps, the straight path is that of data in cache, where each jump shows.
  HWY_INLINE static bool is_rare(bool holds) {
    return std::is_same_v<Taps, ListedTaps> ? holds : HWY_UNLIKELY(holds);
  }

  /// These give the place of vector `i`, in elements.
  HWY_INLINE static int64_t across(int i) { return i % vectors * lane_count<T>; }
  HWY_INLINE int64_t channel(int i) const { return first_channel + across(i); }
  HWY_INLINE int64_t within_tap(int i) const { return i / vectors * source_step + across(i); }
  HWY_INLINE int64_t target(int i) const {
    return first_target + i / vectors * target_step + across(i);
  }

  /// Where a tap begins in a tensor that is shaped like the source. Hiding the sum from the
  /// optimiser keeps it from making, and spilling, another for each vector.
  template <class Element = T>
  HWY_INLINE const Element* tap_start(const void* data, const Stencil::Tap& tap) const {
    const Element* first = static_cast<const Element*>(data) + first_source;
    if constexpr (!std::is_same_v<Taps, ListedTaps>) return opaque(first) + tap.offset * channels;
    return opaque(first + tap.offset * channels);
  }
  HWY_INLINE Vector<T> read(const T* tap_start, int i) const {
    return lanes.load(Tag<T>(), tap_start + within_tap(i));
  }
  HWY_INLINE Vector<T> load(const void* data, int64_t place) const {
    return lanes.load(Tag<T>(), static_cast<const T*>(data) + place);
  }
  HWY_INLINE void store(const StencilJob& job, int i, Vector<T> v) const {
    T* const to = static_cast<T*>(job.to) + target(i);
    if (is_rare(job.stream)) return store_result(lanes, v, to, true);
    prefetch(to, prefetch_distance);
    lanes.store(v, Tag<T>(), to);
  }
};

template <int pixels, int vectors>
struct BlockShape {};

/// Keeps asking for the source a little ahead of a gather.
class SourceFetcher {
 public:
  HWY_INLINE SourceFetcher(const StencilJob& job, int64_t first_target)
      : source_(job.from),
        pace_(static_cast<int64_t>(job.read_ahead.pace * scale)),
        next_(static_cast<int64_t>(job.read_ahead.pace * static_cast<double>(first_target)) +
              job.read_ahead.lead),
        goal_(next_ * scale) {}

  HWY_INLINE void pass(int64_t target_elements) {
    goal_ += target_elements * pace_;
    for (; next_ < goal_ >> scale_bits; next_ += cache_line) prefetch(source_, next_);
  }

 private:
  // The pace and the goal are fixed-point numbers.
  static constexpr int scale_bits = 20;
  static constexpr int64_t scale = int64_t{1} << scale_bits;

  const void* source_;
  int64_t pace_;
  int64_t next_;
  int64_t goal_;
};

/// Calls `body`, and adds the vector that it returns, if any, to `total`.
template <class V, class Body, class... Arguments>
HWY_INLINE void add_result(V& total, const Body& body, const Arguments&... arguments) {
  if constexpr (std::is_void_v<decltype(body(arguments...))>) {
    body(arguments...);
  } else {
    total = hn::Add(total, body(arguments...));
  }
}

/// Calls `body(job, block, source, target)` on blocks that cover the groups from `begin` to `end`,
/// and sums its results. `source` and `target` are the block's first pixels within their sample.
/// That `job` is a copy, which no store can change.
///
/// Most channels go four vectors of one pixel at a time, which suits memory best. A kernel whose
/// pixels share loads asks for `wide` blocks instead, of two vectors in each of a group's pixels.
template <class T, bool wide, class Job, class Body>
HWY_INLINE Vector<T> for_each_block(const Job& shared, int64_t begin, int64_t end,
                                    const Body& body) {
  constexpr int64_t lanes = lane_count<T>;
  constexpr int full = Stencil::full_group;
  const Job job = shared;
  Vector<T> total = hn::Zero(Tag<T>());
  const int64_t channels = job.channels;
  const int64_t source_spacing = job.stencil->source_spacing();
  const int64_t target_spacing = job.stencil->target_spacing();
  Stencil::Cursor at(*job.stencil, begin);
  SourceFetcher fetcher(job, at.target() * channels);
  for (int64_t group = begin; group < end; ++group, at.advance()) {
    const std::span<const Stencil::Tap> taps = at.taps();
    const int64_t source = at.source() * channels;
    const int64_t target = at.target() * channels;
    // Takes blocks from channel `c` on while whole ones fit, and says where it stopped.
    const auto take = [&]<int pixels, int vectors, class Lanes>(
                          BlockShape<pixels, vectors>, int64_t pixel, int64_t c, int64_t width,
                          Lanes used) SPOOL_SIMD_LAMBDA {
      const int64_t source_step = source_spacing * channels;
      const int64_t target_step = target_spacing * channels;
      for (; c + width <= channels; c += width) {
        fetcher.pass(pixels * width);
        add_result(total, body, job,
                   WindowBlock<T, pixels, vectors, Lanes, ListedTaps>{
                       taps, channels, c, source + pixel * source_step + c,
                       target + pixel * target_step + c, source_step, target_step, used},
                   at.source_in_sample() + pixel * source_spacing,
                   at.target_in_sample() + pixel * target_spacing);
      }
      return c;
    };

    int64_t c = 0;
    if (wide && at.is_full()) {
      if constexpr (wide) c = take(BlockShape<full, 2>{}, 0, 0, 2 * lanes, AllLanes{});
    } else if (channels >= 4 * lanes) {
      for (int pixel = 0; pixel < (at.is_full() ? full : 1); ++pixel) {
        c = take(BlockShape<1, 4>{}, pixel, 0, 4 * lanes, AllLanes{});
      }
    }
    if (at.is_full()) {
      c = take(BlockShape<full, 1>{}, 0, c, lanes, AllLanes{});
      if (c < channels) take(BlockShape<full, 1>{}, 0, c, channels - c, FirstLanes{channels - c});
    } else {
      c = take(BlockShape<1, 1>{}, 0, c, lanes, AllLanes{});
      if (c < channels) take(BlockShape<1, 1>{}, 0, c, channels - c, FirstLanes{channels - c});
    }
  }
  finish_stores(job.stream);
  return total;
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
