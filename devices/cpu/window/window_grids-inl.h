// The loop of a small pool over large groups, whose taps stay in registers. It suits data in cache,
// where the count of instructions sets the speed. Part of window_routines.cpp.

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

/// Takes one group a vector at a time. Being a function apart, it has the registers to itself. With
/// no `tap` numbers, it leaves the taps in their list.
template <class T, class Job, class Body, size_t... tap>
HWY_NOINLINE Vector<T> take_grid(const Job& shared, const Body& body, const Stencil::Cursor& at,
                                 std::index_sequence<tap...> /*numbers*/) {
  constexpr int64_t lanes = lane_count<T>;
  const Job job = shared;
  const std::array<Stencil::Tap, sizeof...(tap)> copies = {at.taps()[tap]...};
  using Taps = std::span<const Stencil::Tap, sizeof...(tap) ? sizeof...(tap) : std::dynamic_extent>;
  const Taps taps(copies.empty() ? at.taps() : ListedTaps(copies));
  const Stencil& stencil = *job.stencil;
  const int64_t channels = job.channels;
  const FirstLanes rest{channels & (lanes - 1)};
  const int64_t whole = channels - rest.count;
  const int64_t columns = at.columns();
  const int64_t source_spacing = stencil.source_spacing();
  const int64_t target_spacing = stencil.target_spacing();
  // Each vector asks for an equal share of the source that goes with the group's span.
  const double pace = job.read_ahead.pace * static_cast<double>(channels);
  const int64_t share = pace == 0 ? 0
                                  : kernels::divide_up(static_cast<int64_t>(pace) * target_spacing,
                                                       kernels::divide_up(channels, lanes));
  int64_t ahead =
      static_cast<int64_t>(pace * static_cast<double>(at.target())) + job.read_ahead.lead;

  Vector<T> total = hn::Zero(Tag<T>());
  for (int64_t row = 0; row < at.rows(); ++row) {
    const int64_t source_row = row * stencil.source_row_spacing();
    const int64_t target_row = row * stencil.target_row_spacing();
    const int64_t source_in_sample = at.source_in_sample() + source_row;
    const int64_t target_in_sample = at.target_in_sample() + target_row;
    // One flat loop over channels `first` to `last` of each pixel has the least to keep count of.
    const auto take = [&]<class Lanes>(int64_t first, int64_t last, Lanes used) SPOOL_SIMD_LAMBDA {
      WindowBlock<T, 1, 1, Lanes, Taps> block{taps,
                                              channels,
                                              first,
                                              (at.source() + source_row) * channels + first,
                                              (at.target() + target_row) * channels + first,
                                              source_spacing * channels,
                                              target_spacing * channels,
                                              used};
      for (int64_t pixel = 0; pixel < columns;) {
        if (HWY_UNLIKELY(share > 0)) {
          for (int64_t i = 0; i < share; i += cache_line) prefetch(job.from, ahead + i);
          ahead += share;
        }
        add_result(total, body, job, block, source_in_sample + pixel * source_spacing,
                   target_in_sample + pixel * target_spacing);
        block.first_source += lanes;
        block.first_target += lanes;
        block.first_channel += lanes;
        if (block.first_channel < last) continue;
        block.first_source += block.source_step - (last - first);
        block.first_target += block.target_step - (last - first);
        block.first_channel = first;
        ++pixel;
      }
    };
    if (whole > 0) take(0, whole, AllLanes{});
    if (rest.count > 0) take(whole, whole + lanes, rest);
  }
  return total;
}

/// As `for_each_block`, for a stencil whose groups may be large.
template <class T, class Job, class Body>
HWY_INLINE Vector<T> for_each_pool_block(const Job& job, int64_t begin, int64_t end,
                                         const Body& body) {
  if constexpr (std::is_same_v<T, float>) {
    if (job.has_large_groups) {
      Vector<T> total = hn::Zero(Tag<T>());
      Stencil::Cursor at(*job.stencil, begin);
      const auto take = [&](auto numbers) SPOOL_SIMD_LAMBDA {
        total = hn::Add(total, take_grid<T>(job, body, at, numbers));
      };
      for (int64_t group = begin; group < end; ++group, at.advance()) {
        // Windows of 2 by 2 and 3 by 3 give these counts, with their borders and gradients.
        switch (at.taps().size()) {
          case 1: take(std::make_index_sequence<1>()); break;
          case 2: take(std::make_index_sequence<2>()); break;
          case 4: take(std::make_index_sequence<4>()); break;
          case 6: take(std::make_index_sequence<6>()); break;
          case 9: take(std::make_index_sequence<9>()); break;
          default: take(std::index_sequence<>());
        }
      }
      finish_stores(job.stream);
      return total;
    }
  }
  return for_each_block<T, false>(job, begin, end, body);
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
