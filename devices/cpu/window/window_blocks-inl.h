// The loop that all window kernels share. Part of window_routines.cpp.

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

/// A short list of taps in a local array. Its loops are unrolled, so that its numbers stay in
/// registers from block to block.
template <size_t count>
using HeldTaps = std::span<const Stencil::Tap, count>;
using ListedTaps = std::span<const Stencil::Tap>;

/// Calls `body(tap)` on each from number `first` on.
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

/// Hands the blocks of one of a stencil's groups to a kernel's body.
template <class T>
struct GroupWalk {
  int64_t rows;  ///< That are left.
  int64_t pixels;
  /// The row's first pixels, in the batch and in their sample.
  int64_t source;
  int64_t target;
  int64_t source_in_sample;
  int64_t target_in_sample;
  int64_t source_spacing;
  int64_t target_spacing;
  /// The next byte of the source to ask for, and how many go with each vector of the target.
  int64_t ahead;
  int64_t pace;
  Vector<T> total;

  HWY_INLINE static GroupWalk of(const StencilJob& job, const Stencil::Cursor& at, int64_t pace) {
    const auto ahead = static_cast<int64_t>(job.read_ahead.pace * static_cast<double>(at.target()));
    return {at.rows(),
            at.columns(),
            at.source(),
            at.target(),
            at.source_in_sample(),
            at.target_in_sample(),
            job.stencil->source_spacing(),
            job.stencil->target_spacing(),
            ahead + job.read_ahead.lead,
            pace,
            hn::Zero(Tag<T>())};
  }

  HWY_INLINE void leave_row(const StencilJob& job) {
    --rows;
    source += job.stencil->source_row_spacing();
    source_in_sample += job.stencil->source_row_spacing();
    target += job.stencil->target_row_spacing();
    target_in_sample += job.stencil->target_row_spacing();
  }

  template <int pixel_count, int vectors, class Taps, class Lanes = AllLanes>
  HWY_INLINE auto block(int64_t channels, Taps taps, int64_t pixel, int64_t c,
                        Lanes lanes = {}) const {
    return WindowBlock<T, pixel_count, vectors, Lanes, Taps>{
        taps,
        channels,
        c,
        (source + pixel * source_spacing) * channels + c,
        (target + pixel * target_spacing) * channels + c,
        source_spacing * channels,
        target_spacing * channels,
        lanes};
  }

  template <class Job, class Body, class Block>
  HWY_INLINE void take(const Job& job, const Body& body, const Block& taken, int64_t pixel) {
    if (Block::is_rare(pace > 0)) {
      for (int64_t i = 0; i < pace * Block::size; i += cache_line) prefetch(job.from, ahead + i);
      ahead += pace * Block::size;
    }
    const auto run = [&]() SPOOL_SIMD_LAMBDA {
      return body(job, taken, source_in_sample + pixel * source_spacing,
                  target_in_sample + pixel * target_spacing);
    };
    if constexpr (std::is_void_v<decltype(run())>) {
      run();
    } else {
      total = hn::Add(total, run());
    }
  }

  /// Takes blocks from channel `c` on while whole ones fit, and says where it stopped. Single
  /// vectors go on to the last channel.
  template <int pixel_count, int vectors, class Job, class Body>
  HWY_INLINE int64_t take_across(const Job& job, const Body& body, ListedTaps taps, int64_t pixel,
                                 int64_t c) {
    for (; c + vectors * lane_count<T> <= job.channels; c += vectors * lane_count<T>) {
      take(job, body, block<pixel_count, vectors>(job.channels, taps, pixel, c), pixel);
    }
    if constexpr (vectors == 1) {
      const FirstLanes rest{job.channels - c};
      if (rest.count > 0)
        take(job, body, block<pixel_count, 1>(job.channels, taps, pixel, c, rest), pixel);
    }
    return c;
  }
};

/// Takes a whole group. Being a function apart, it has the registers to itself.
template <class T, class Job, class Body, size_t... tap>
HWY_NOINLINE Vector<T> take_with_held_taps(const Job& shared, const Body& body,
                                           const Stencil::Cursor& at, int64_t pace,
                                           std::index_sequence<tap...> /*numbers*/) {
  const Job job = shared;
  auto walk = GroupWalk<T>::of(job, at, pace);
  const Stencil::Tap copies[] = {at.taps()[tap]...};
  const HeldTaps<sizeof...(tap)> taps(copies);
  const FirstLanes rest{job.channels & (lane_count<T> - 1)};
  const int64_t whole = job.channels - rest.count;
  for (; walk.rows > 0; walk.leave_row(job)) {
    // One flat loop over a row's whole vectors has the least to keep count of.
    auto next = walk.template block<1, 1>(job.channels, taps, 0, 0);
    for (int64_t pixel = whole > 0 ? 0 : walk.pixels; pixel < walk.pixels;) {
      walk.take(job, body, next, pixel);
      next.first_source += lane_count<T>;
      next.first_target += lane_count<T>;
      next.first_channel += lane_count<T>;
      if (next.first_channel < whole) continue;
      next.first_source += next.source_step - whole;
      next.first_target += next.target_step - whole;
      next.first_channel = 0;
      ++pixel;
    }
    for (int64_t pixel = 0; rest.count > 0 && pixel < walk.pixels; ++pixel) {
      walk.take(job, body, walk.template block<1, 1>(job.channels, taps, pixel, whole, rest),
                pixel);
    }
  }
  return walk.total;
}

/// What a kernel's blocks are, where the taps and channels allow.
enum class Blocks : uint8_t {
  single,  ///< One vector, with held taps.
  deep,    ///< Four vectors of one pixel, which share a tap's weight. Else single.
  wide,    ///< Two vectors in each of four pixels, which share loads.
};

/// Calls `body(job, block, source, target)` on blocks that cover the groups from `begin` to `end`,
/// and sums the vectors that it returns, if any. `source` and `target` are the block's first pixels
/// within their sample. That `job` is a copy, which no store can change.
template <class T, Blocks blocks, class Job, class Body>
HWY_INLINE Vector<T> for_each_block(const Job& shared, int64_t begin, int64_t end,
                                    const Body& body) {
  constexpr int full = Stencil::full_group;
  constexpr bool wide = blocks == Blocks::wide;
  const Job job = shared;
  const auto vectors = static_cast<double>(kernels::divide_up(job.channels, lane_count<T>));
  const auto spacing = static_cast<double>(job.stencil->target_spacing());
  const auto pace = static_cast<int64_t>(std::ceil(job.read_ahead.pace * spacing / vectors));
  Vector<T> total = hn::Zero(Tag<T>());
  Stencil::Cursor at(*job.stencil, begin);
  for (int64_t group = begin; group < end; ++group, at.advance()) {
    const ListedTaps taps = at.taps();
    if constexpr (!wide && std::is_same_v<T, float>) {
      const auto hold = [&]<size_t... tap>(std::index_sequence<tap...> numbers) SPOOL_SIMD_LAMBDA {
        if (taps.size() != sizeof...(tap)) return false;
        if (blocks == Blocks::deep && job.channels >= 4 * lane_count<T>) return false;
        total = hn::Add(total, take_with_held_taps<T>(shared, body, at, pace, numbers));
        return true;
      };
      // These are all that windows of 2 by 2 and 3 by 3 give, with their borders and gradients.
      using std::make_index_sequence;
      if (hold(make_index_sequence<1>()) || hold(make_index_sequence<2>()) ||
          hold(make_index_sequence<4>()) || hold(make_index_sequence<6>()) ||
          hold(make_index_sequence<9>()))
        continue;
    }
    auto walk = GroupWalk<T>::of(job, at, pace);
    for (; walk.rows > 0; walk.leave_row(job)) {
      int64_t pixel = 0;
      for (; pixel + full <= walk.pixels; pixel += full) {
        int64_t c = 0;
        if constexpr (wide) {
          c = walk.template take_across<full, 2>(job, body, taps, pixel, 0);
        } else {
          for (int i = 0; i < full; ++i)
            c = walk.template take_across<1, 4>(job, body, taps, pixel + i, 0);
        }
        walk.template take_across<full, 1>(job, body, taps, pixel, c);
      }
      for (; pixel < walk.pixels; ++pixel) {
        const int64_t c = walk.template take_across<1, 4>(job, body, taps, pixel, 0);
        walk.template take_across<1, 1>(job, body, taps, pixel, c);
      }
    }
    total = hn::Add(total, walk.total);
  }
  finish_stores(job.stream);
  return total;
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
