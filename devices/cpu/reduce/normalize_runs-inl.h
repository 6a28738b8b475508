// Batch norm when each channel is one short run, which stays in the nearest cache from one pass to
// the next. Part of reduction_routines.cpp.

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

/// Calls `add(i, lanes, pair)` on each vector of a run, and returns the totals of that SumPair.
template <class T, class Add>
HWY_INLINE std::array<T, 2> two_sums(int64_t length, const Add& add) {
  const Tag<T> d;
  SumPair<T> even{hn::Zero(d), hn::Zero(d)};
  SumPair<T> odd = even;
  int64_t i = 0;
  for (; i + 2 * lane_count<T> <= length; i += 2 * lane_count<T>) {
    add(i, AllLanes{}, even);
    add(i + lane_count<T>, AllLanes{}, odd);
  }
  for (; i < length; i += lane_count<T>) {
    const FirstLanes lanes{HWY_MIN(lane_count<T>, length - i)};
    SumPair<T> longer = even;
    add(i, lanes, longer);
    even = {hn::IfThenElse(hn::FirstN(d, lanes.count), longer.first, even.first),
            hn::IfThenElse(hn::FirstN(d, lanes.count), longer.second, even.second)};
  }
  return {hn::GetLane(hn::SumOfLanes(d, hn::Add(even.first, odd.first))),
          hn::GetLane(hn::SumOfLanes(d, hn::Add(even.second, odd.second)))};
}

/// The mean and the variance. The first pass finds the mean nearly, and the second sums the
/// distances from that, while it asks for the memory that is `lead` bytes further on.
template <class T>
HWY_INLINE std::array<T, 2> moments_of_run(const T* x, int64_t length, int64_t lead) {
  const Tag<T> d;
  const auto count = static_cast<T>(length);
  const T guess = Reduction<kernels::ReduceFn::sum, T>::of_line(x, length) / count;
  const auto [distances, squares] =
      two_sums<T>(length, [&](int64_t i, auto lanes, SumPair<T>& pair) SPOOL_SIMD_LAMBDA {
        prefetch(x + i, lead);
        const auto distance = hn::Sub(lanes.load(d, x + i), hn::Set(d, guess));
        pair.add(distance, distance);
      });
  const T miss = distances / count;
  return {std::isfinite(miss) ? guess + miss : guess,
          std::max(squares / count - miss * miss, T{0})};
}

template <class T>
void run_moments(const kernels::Moments& moments, int64_t begin, int64_t end) {
  const int64_t length = moments.extents.inner;
  for (int64_t c = begin; c < end; ++c) {
    const T* x = static_cast<const T*>(moments.x) + c * length;
    const auto [mean, variance] = moments_of_run(x, length, length * int64_t{sizeof(T)});
    static_cast<T*>(moments.mean)[c] = mean;
    static_cast<T*>(moments.variance)[c] = variance;
    static_cast<T*>(moments.deviation)[c] = std::sqrt(variance + static_cast<T>(moments.eps));
  }
}

template <class T>
HWY_INLINE T deviation_of(const kernels::Normalize& norm, int64_t channel) {
  const T spread = static_cast<const T*>(norm.spread)[channel];
  return norm.has_deviation ? spread : portable::NormChannel<T>::deviation_of(norm, spread);
}

template <class T>
HWY_INLINE NormLanes<T> numbers_of(const kernels::Normalize& norm, int64_t channel) {
  const Tag<T> d;
  const auto read = [&](const void* values) { return static_cast<const T*>(values)[channel]; };
  const T gain = read(norm.scale) / deviation_of<T>(norm, channel);
  return {hn::Set(d, read(norm.mean)), hn::Set(d, gain), hn::Set(d, read(norm.bias)), hn::Zero(d),
          hn::Zero(d)};
}

template <class T>
void normalize_runs(const kernels::Normalize& shared, int64_t begin, int64_t end) {
  const kernels::Normalize norm = shared;
  const int64_t length = norm.extents.inner;
  const bool stream = norm.y != norm.x && outgrows_cache(2 * norm.extents.count() * sizeof(T));
  for (int64_t c = begin; c < end; ++c) {
    const NormLanes<T> numbers = numbers_of<T>(norm, c);
    const T* x = static_cast<const T*>(norm.x) + c * length;
    write_row(static_cast<T*>(norm.y) + c * length, length, stream,
              [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
                return numbers.output(lanes.load(Tag<T>(), x + i), norm.relu);
              });
  }
  finish_stores(stream);
}

/// Through the batch's own statistics.
template <class T>
void run_gradients(const kernels::NormalizeGrad& shared, int64_t begin, int64_t end) {
  const kernels::NormalizeGrad grad = shared;
  const Tag<T> d;
  const int64_t length = grad.forward.extents.inner;
  for (int64_t c = begin; c < end; ++c) {
    NormLanes<T> numbers = numbers_of<T>(grad.forward, c);
    const T* x = static_cast<const T*>(grad.forward.x) + c * length;
    const T* dy = static_cast<const T*>(grad.dy) + c * length;
    const auto passed = [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
      return numbers.dy_before_relu(lanes.load(d, x + i), lanes.load(d, dy + i), grad.forward.relu);
    };
    const auto [sum, moment] =
        two_sums<T>(length, [&](int64_t i, auto lanes, SumPair<T>& pair) SPOOL_SIMD_LAMBDA {
          pair.add(passed(i, lanes), numbers.centered(lanes.load(d, x + i)));
        });
    const T deviation = deviation_of<T>(grad.forward, c);
    static_cast<T*>(grad.dbias)[c] = sum;
    static_cast<T*>(grad.dscale)[c] = moment / deviation;
    if (!grad.dx) continue;

    numbers.mean_slope = hn::Set(d, sum / static_cast<T>(length));
    numbers.variance_slope = hn::Set(d, moment / (static_cast<T>(length) * deviation * deviation));
    write_row(static_cast<T*>(grad.dx) + c * length, length, false,
              [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
                prefetch(x + i, length * int64_t{sizeof(T)});
                prefetch(dy + i, length * int64_t{sizeof(T)});
                return numbers.input_grad(lanes.load(d, x + i), passed(i, lanes), true);
              });
  }
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
