// Batch norm, one patch at a time. Part of reduction_routines.cpp.

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

/// A vector of channels' numbers, and batch norm's formulas. The gradient's mask for relu is right
/// only because it repeats the forward pass's arithmetic.
template <class T>
struct NormLanes {
  Vector<T> mean;
  Vector<T> gain;
  Vector<T> bias;
  Vector<T> mean_slope;
  Vector<T> variance_slope;

  HWY_INLINE Vector<T> centered(Vector<T> x) const { return hn::Sub(x, mean); }
  HWY_INLINE Vector<T> before_relu(Vector<T> x) const {
    return hn::Add(hn::Mul(centered(x), gain), bias);
  }
  HWY_INLINE Vector<T> output(Vector<T> x, bool with_relu) const {
    return with_relu ? relu(before_relu(x)) : before_relu(x);
  }
  HWY_INLINE Vector<T> dy_before_relu(Vector<T> x, Vector<T> dy, bool with_relu) const {
    return with_relu ? hn::IfThenZeroElse(hn::Le(before_relu(x), hn::Zero(Tag<T>())), dy) : dy;
  }
  HWY_INLINE Vector<T> input_grad(Vector<T> x, Vector<T> dy, bool batch_statistics) const {
    if (batch_statistics) dy = hn::NegMulAdd(centered(x), variance_slope, hn::Sub(dy, mean_slope));
    return hn::Mul(dy, gain);
  }
};

/// Sums of values, and of their products with a factor.
template <class T>
struct SumPair {
  Vector<T> first;
  Vector<T> second;

  HWY_INLINE void add(Vector<T> value, Vector<T> factor) {
    first = hn::Add(first, value);
    second = hn::MulAdd(value, factor, second);
  }
};

enum class NormPass : uint8_t { sum_moments, normalize, sum_slopes, input_grad, fixed_grad };

/// Takes `rows` consecutive rows of `count` columns down each column, which loads its numbers only
/// once.
template <class T, NormPass pass, int rows>
HWY_INLINE void pass_over_band(const NormJob& job, NormColumns<T>& columns, int64_t offset,
                               int64_t count) {
  constexpr bool sums = pass != NormPass::normalize && pass != NormPass::input_grad;
  constexpr bool writes = pass != NormPass::sum_moments && pass != NormPass::sum_slopes;
  constexpr bool reads_dy = pass != NormPass::sum_moments && pass != NormPass::normalize;
  const Tag<T> d;
  const T* x = static_cast<const T*>(job.x) + offset;
  const T* dy = reads_dy ? static_cast<const T*>(job.dy) + offset : x;
  const bool has_gaps = pass == NormPass::normalize && job.result_step != 0;
  const int64_t step = has_gaps ? job.result_step : count;
  T* result =
      writes ? static_cast<T*>(job.result) + (has_gaps ? offset / count * step : offset) : nullptr;
  [[maybe_unused]] const bool stream =
      rows == 1 && job.stream && is_whole_lines(result, count * sizeof(T));
  for_each_vector<T>(count, [&](int64_t column, auto lanes) SPOOL_SIMD_LAMBDA {
    const auto of = [&](const typename NormColumns<T>::Row& values)
                        SPOOL_SIMD_LAMBDA { return lanes.load(d, values.data() + column); };
    const NormLanes<T> norm{of(columns.mean), of(columns.gain), of(columns.bias),
                            of(columns.mean_slope), of(columns.variance_slope)};
    SumPair<T> pair{hn::Zero(d), hn::Zero(d)};
    SPOOL_UNROLL for (int row = 0; row < rows; ++row) {
      const int64_t at = row * count + column;
      const Vector<T> v = lanes.load(d, x + at);
      prefetch(x + at, prefetch_distance);
      if constexpr (reads_dy) prefetch(dy + at, prefetch_distance);
      if (writes && !job.stream)
        prefetch(result + row * step + column,
                 has_gaps ? 32 * step * sizeof(T) : prefetch_distance);
      if constexpr (pass == NormPass::sum_moments) {
        pair.add(norm.centered(v), norm.centered(v));
      } else if constexpr (pass == NormPass::normalize) {
        store_result(lanes, norm.output(v, job.relu), result + row * step + column, stream);
      } else {
        const Vector<T> passed = norm.dy_before_relu(v, lanes.load(d, dy + at), job.relu);
        if constexpr (pass == NormPass::fixed_grad) {
          // An x that is not finite must not count where dy is 0.
          pair.add(passed, hn::IfThenZeroElse(hn::Eq(passed, hn::Zero(d)), norm.centered(v)));
        } else if constexpr (sums) {
          pair.add(passed, norm.centered(v));
        }
        if constexpr (writes) {
          const Vector<T> dx = norm.input_grad(v, passed, pass == NormPass::input_grad);
          store_result(lanes, dx, result + at, stream);
        }
      }
    }
    if constexpr (sums) {
      T* first = columns.first_sum.data() + column;
      T* second = columns.second_sum.data() + column;
      hn::Store(hn::Add(pair.first, hn::Load(d, first)), d, first);
      hn::Store(hn::Add(pair.second, hn::Load(d, second)), d, second);
    }
  });
}

template <class T, NormPass pass>
void pass_over_patch(NormJob job, Patch patch, void* columns) {
  constexpr int band = 4;
  const int64_t width = patch.width;
  auto& numbers = *static_cast<NormColumns<T>*>(columns);
  for (int64_t run = 0; run < patch.runs; ++run) {
    int64_t offset = patch.offset + run * patch.run_stride;
    const int64_t end = offset + patch.length;
    // Streamed stores must finish one cache line before they start the next.
    for (; !job.stream && offset + band * width <= end; offset += band * width) {
      pass_over_band<T, pass, band>(job, numbers, offset, width);
    }
    for (; offset < end; offset += width) {
      pass_over_band<T, pass, 1>(job, numbers, offset, HWY_MIN(width, end - offset));
    }
  }
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
