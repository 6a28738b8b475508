// Sums, maxima and minima. Part of reduction_routines.cpp.

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

template <kernels::ReduceFn fn, class T>
struct Reduction {
  static constexpr bool sums = fn == kernels::ReduceFn::sum;
  static constexpr bool maximizes = fn == kernels::ReduceFn::max;
  static constexpr T infinity = std::numeric_limits<T>::infinity();

  HWY_INLINE static Vector<T> identity() {
    return hn::Set(Tag<T>(), sums ? -T{0} : maximizes ? -infinity : infinity);
  }

  HWY_INLINE static Vector<T> combine(Vector<T> a, Vector<T> b) {
    return sums ? hn::Add(a, b) : maximizes ? larger(a, b) : smaller(a, b);
  }

  HWY_INLINE static T of_lanes(Vector<T> v) {
    const Tag<T> d;
    if constexpr (sums) {
      return hn::GetLane(hn::SumOfLanes(d, v));
    } else {
      if (!hn::AllFalse(d, hn::IsNaN(v))) return std::numeric_limits<T>::quiet_NaN();
      return hn::GetLane(maximizes ? hn::MaxOfLanes(d, v) : hn::MinOfLanes(d, v));
    }
  }

  /// Of four vectors, `stride` apart. Only one step in four then waits for the one before.
  template <class Lanes>
  HWY_INLINE static Vector<T> of_four(Lanes lanes, const T* x, int64_t stride) {
    const Tag<T> d;
    return combine(combine(lanes.load(d, x), lanes.load(d, x + stride)),
                   combine(lanes.load(d, x + 2 * stride), lanes.load(d, x + 3 * stride)));
  }

  HWY_INLINE static T of_line(const T* x, int64_t length) {
    const Tag<T> d;
    constexpr int64_t lanes = lane_count<T>;
    Vector<T> total = identity();
    int64_t i = 0;
    for (; i + 4 * lanes <= length; i += 4 * lanes) {
      total = combine(total, of_four(AllLanes{}, x + i, lanes));
    }
    for (; i + lanes <= length; i += lanes) total = combine(total, hn::LoadU(d, x + i));
    if (i < length) {
      const auto tail = combine(total, load_first(d, x + i, length - i));
      total = hn::IfThenElse(hn::FirstN(d, length - i), tail, total);
    }
    return of_lanes(total);
  }

  static void sum_short_lines(const T* x, int64_t count, int64_t length, T* y) {
    for (int64_t line = 0; line < count; ++line, x += length) {
      T total = x[0];
      SPOOL_UNROLL for (int i = 1; i < thin_side; ++i) {
        if (i < length) total += x[i];
      }
      y[line] = total;
    }
  }

  static void lines(const void* x, int64_t count, int64_t length, void* y) {
    if (sums && length <= thin_side)
      return sum_short_lines(static_cast<const T*>(x), count, length, static_cast<T*>(y));
    for (int64_t line = 0; line < count; ++line) {
      static_cast<T*>(y)[line] = of_line(static_cast<const T*>(x) + line * length, length);
    }
  }

  /// Takes a patch of one run, or of runs that are one row each.
  static void columns(const void* x, const Patch& patch, void* y) {
    const Tag<T> d;
    auto* totals = static_cast<T*>(y);
    const T* from = static_cast<const T*>(x) + patch.offset;
    const int64_t stride = patch.runs == 1 ? patch.width : patch.run_stride;
    int64_t left = patch.runs * patch.length;
    if (left == 2 * patch.width) {
      write_row(totals, patch.width, false, [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
        return combine(lanes.load(d, from + i), lanes.load(d, from + stride + i));
      });
      return;
    }

    const auto add_row = [&](int64_t width, const auto& load) SPOOL_SIMD_LAMBDA {
      for_each_vector<T>(width, [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
        lanes.store(combine(lanes.load(d, totals + i), load(i, lanes)), d, totals + i);
      });
    };
    write_row(totals, patch.width, false, [](auto...) SPOOL_SIMD_LAMBDA { return identity(); });
    int64_t start = 0;
    for (; left >= 4 * patch.width; left -= 4 * patch.width, start += 4 * stride) {
      add_row(patch.width, [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
        return of_four(lanes, from + start + i, stride);
      });
    }
    for (; left > 0; left -= patch.width, start += stride) {
      add_row(HWY_MIN(left, patch.width), [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
        return lanes.load(d, from + start + i);
      });
    }
  }

  static constexpr ReductionRoutines::Reducer routines{lines, columns};
};

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
