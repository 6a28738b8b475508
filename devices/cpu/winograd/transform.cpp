// Compiles the routines of transform.h for each instruction set.
#include "devices/cpu/winograd/transform.h"

#include <cmath>
#include <utility>

#include "devices/cpu/winograd/magnitudes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/winograd/transform.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {
namespace {

#if SPOOL_HAS_SIMD
using Floats = Vector<float>;

/// The transforms' matrices. A point and its negative share the sums over even and odd terms.
template <int n>
struct Coefficients {
  static constexpr int pairs = (n - 1) / 2;
  static constexpr bool has_zero = n % 2 == 0;

  /// [q][j]: the positive point q to the power j.
  float powers[4][product::most_points] = {};
  /// [q]: the product of x^2 - p^2 over all positive points p but q, in rising powers of x^2.
  float products[5][5] = {};

  constexpr Coefficients() {
    constexpr std::array<double, 4> points = product::positive_points(n);
    for (int q = 0; q <= pairs; ++q) {
      double power = 1;
      for (int j = 0; j < n && q < pairs; ++j, power *= points[q]) powers[q][j] = power;
      double terms[5] = {1};
      for (int other = 0; other < pairs; ++other) {
        for (int j = pairs; j >= 0 && other != q; --j) {
          terms[j] = (j > 0 ? terms[j - 1] : 0) - terms[j] * points[other] * points[other];
        }
      }
      for (int j = 0; j <= pairs; ++j) products[q][j] = terms[j];
    }
  }
};

template <int n>
constexpr Coefficients<n> coefficients;

// The factors are constants once the loops are unrolled, so these tests cost nothing.
HWY_INLINE Floats times(float factor, Floats v) {
  return factor == 1 ? v : hn::Mul(hn::Set(Tag<float>(), factor), v);
}

HWY_INLINE Floats plus_times(Floats sum, float factor, Floats v) {
  if (factor == 1) return hn::Add(sum, v);
  if (factor == -1) return hn::Sub(sum, v);
  if (factor < 0) return hn::NegMulAdd(hn::Set(Tag<float>(), -factor), v, sum);
  return hn::MulAdd(hn::Set(Tag<float>(), factor), v, sum);
}

/// Weighs every second term by a polynomial whose leading coefficient is 1.
template <int degree>
HWY_INLINE Floats weigh(const float* polynomial, const Floats* terms) {
  Floats sum = terms[2 * degree];
  SPOOL_UNROLL
  for (int j = 0; j < degree; ++j) sum = plus_times(sum, polynomial[j], terms[2 * j]);
  return sum;
}

template <int n>
HWY_INLINE void spread(const Floats (&terms)[n], Floats (&points)[n]) {
  constexpr auto& c = coefficients<n>;
  if constexpr (c.pairs > 0) {
    SPOOL_UNROLL
    for (int q = 0; q < c.pairs; ++q) {
      const Floats low = weigh<c.pairs - 1>(c.products[q], terms + c.has_zero);
      const Floats high = weigh<c.pairs - 1>(c.products[q], terms + c.has_zero + 1);
      points[2 * q] = plus_times(high, c.powers[q][1], low);
      points[2 * q + 1] = plus_times(high, -c.powers[q][1], low);
    }
  }
  if constexpr (c.has_zero) points[n - 2] = weigh<c.pairs>(c.products[c.pairs], terms);
  points[n - 1] = weigh<c.pairs>(c.products[c.pairs], terms + c.has_zero);
}

template <int n, int k>
HWY_INLINE void evaluate(const Floats (&terms)[k], Floats (&points)[n]) {
  constexpr auto& c = coefficients<n>;
  if constexpr (c.pairs > 0) {
    SPOOL_UNROLL
    for (int q = 0; q < c.pairs; ++q) {
      Floats sums[2] = {terms[0], terms[1]};
      SPOOL_UNROLL
      for (int j = 2; j < k; ++j) {
        sums[j % 2] = plus_times(sums[j % 2], c.powers[q][j - j % 2], terms[j]);
      }
      points[2 * q] = plus_times(sums[0], c.powers[q][1], sums[1]);
      points[2 * q + 1] = plus_times(sums[0], -c.powers[q][1], sums[1]);
    }
  }
  if constexpr (c.has_zero) points[n - 2] = terms[0];
  points[n - 1] = terms[k - 1];
}

template <int n, int k>
HWY_INLINE void combine(const Floats (&points)[n], Floats (&terms)[k]) {
  constexpr auto& c = coefficients<n>;
  terms[k - 1] = points[n - 1];
  if constexpr (c.has_zero) terms[0] = points[n - 2];
  SPOOL_UNROLL
  for (int q = 0; q < c.pairs; ++q) {
    const Floats parts[2] = {hn::Add(points[2 * q], points[2 * q + 1]),
                             hn::Sub(points[2 * q], points[2 * q + 1])};
    SPOOL_UNROLL
    for (int j = 0; j < k; ++j) {
      const bool is_started = q > 0 || j == k - 1 || (j == 0 && c.has_zero);
      terms[j] = is_started ? plus_times(terms[j], c.powers[q][j], parts[j % 2])
                            : times(c.powers[q][j], parts[j % 2]);
    }
  }
}

template <int n>
HWY_INLINE void scale(Floats (&points)[n], const float* scales) {
  SPOOL_UNROLL
  for (int i = 0; i < n - 1; ++i) points[i] = hn::Mul(points[i], hn::Set(Tag<float>(), scales[i]));
}

/// Calls `body(from, to, lanes, is_plain)` at each vector of each line, and `start(row)` before
/// each row. Most of the work is plain: whole vectors, every term, and neither scales nor
/// accumulation. It gets a loop of its own with no tests.
template <int terms, class Start, class Body>
HWY_INLINE void for_each_line_vector(const product::Transform& t, const Start& start,
                                     const Body& body) {
  constexpr int64_t lanes = lane_count<float>;
  const auto run = [&](int64_t begin, int64_t end, auto some_lanes, auto is_plain)
                       SPOOL_SIMD_LAMBDA {
                         for (int64_t row = 0; row < t.rows && begin < end; ++row) {
                           start(row);
                           // One flat loop, as lines are often only a vector or two long.
                           const float* from = t.from.data + row * t.from.row_step;
                           float* to = t.to.data + row * t.to.row_step;
                           for (int64_t lines = t.lines, i = begin;;) {
                             body(opaque(from + i), opaque(to + i), some_lanes, is_plain);
                             i += lanes;
                             if (i < end) continue;
                             if (--lines == 0) break;
                             i = begin;
                             from += t.from.line_step;
                             to += t.to.line_step;
                           }
                         }
                       };
  const int64_t whole = t.width / lanes * lanes;
  if (t.present.count >= terms && !t.accumulate && !t.scales) {
    run(0, whole, AllLanes{}, std::true_type{});
  } else {
    run(0, whole, AllLanes{}, std::false_type{});
  }
  run(whole, t.width, FirstLanes{t.width - whole}, std::false_type{});
}

/// Spreads if k is n, and otherwise evaluates.
template <int n, int k>
HWY_FLATTEN void to_points(const product::Transform& transform) {
  const Tag<float> d;
  const product::Transform t = transform;
  const unsigned present = ((1U << t.present.count) - 1) << t.present.first;
  for_each_line_vector<k>(
      t, [](int64_t /*row*/) {},
      [&](const float* from, float* to, auto lanes, auto is_plain) SPOOL_SIMD_LAMBDA {
        Floats terms[k];
        SPOOL_UNROLL
        for (int j = 0; j < k; ++j) {
          terms[j] = hn::Zero(d);
          if (is_plain || HWY_LIKELY(present >> j & 1)) {
            terms[j] = lanes.load(d, from);
            from = opaque(from + t.from.term_step);
          }
        }
        Floats points[n];
        if constexpr (k == n) {
          spread<n>(terms, points);
        } else {
          evaluate<n, k>(terms, points);
          if (!is_plain && t.scales) scale(points, t.scales);
        }
        SPOOL_UNROLL
        for (int j = 0; j < n; ++j, to = opaque(to + t.to.term_step)) hn::StoreU(points[j], d, to);
      });
}

/// See magnitudes.h.
template <int n, int k, int i = 0>
HWY_INLINE Floats swing(const Floats (&points)[n]) {
  if constexpr (i == n - 1) {
    return hn::Abs(points[i]);
  } else if constexpr (i == n - 2) {
    return hn::Add(hn::Abs(points[i]), hn::Abs(points[i + 1]));
  } else {
    constexpr float gain = product::point_gain(n, k, i);
    return plus_times(swing<n, k, i + 2>(points), gain,
                      hn::Add(hn::Abs(points[i]), hn::Abs(points[i + 1])));
  }
}

template <int n>
HWY_INLINE void load_points(const float* from, int64_t step, Floats (&points)[n]) {
  SPOOL_UNROLL
  for (int j = 0; j < n; ++j, from = opaque(from + step)) points[j] = hn::LoadU(Tag<float>(), from);
}

template <int n, int k>
HWY_FLATTEN void from_points(const product::Transform& transform) {
  const Tag<float> d;
  const product::Transform t = transform;
  float* swings = nullptr;
  Floats gain = hn::Zero(d);
  const auto start = [&](int64_t row) SPOOL_SIMD_LAMBDA {
    swings = t.swings;
    if (swings) gain = hn::Set(d, t.row_gains[row]);
  };
  for_each_line_vector<k>(
      t, start, [&](const float* from, float* to, auto lanes, auto is_plain) SPOOL_SIMD_LAMBDA {
        Floats points[n];
        load_points(from, t.from.term_step, points);
        if (!is_plain && t.scales) scale(points, t.scales);
        if (swings) {
          hn::StoreU(hn::MulAdd(gain, swing<n, k>(points), hn::LoadU(d, swings)), d, swings);
          swings += lane_count<float>;
        }
        Floats terms[k];
        combine<n, k>(points, terms);
        SPOOL_UNROLL
        for (int j = 0; j < k; ++j, to = opaque(to + t.to.term_step)) {
          if (!is_plain && t.accumulate) terms[j] = hn::Add(terms[j], lanes.load(d, to));
          lanes.store(terms[j], d, to);
        }
      });
}

/// What a pixel must reach in some channel. None reaches a NaN.
HWY_INLINE Floats drowning_level(const float* swings, int64_t width) {
  // As integers, magnitudes keep their order, and NaN comes after infinity.
  const Tag<float> d;
  const Tag<int32_t> integers;
  Vector<int32_t> most = hn::Zero(integers);
  for (int64_t i = 0; i < width; i += lane_count<float>) {
    most = hn::Max(most, hn::BitCast(integers, hn::Abs(hn::LoadU(d, swings + i))));
  }
  const Floats largest = hn::BitCast(d, hn::MaxOfLanes(integers, most));
  return hn::IfThenElse(hn::IsFinite(largest), times(product::drowning_share, largest),
                        hn::Set(d, NAN));
}

/// A bit for each term that reaches the level in no lane.
template <int k>
HWY_INLINE unsigned terms_below(const Floats (&terms)[k], Floats level, unsigned among) {
  unsigned below = 0;
  SPOOL_UNROLL
  for (int j = 0; j < k; ++j) {
    if (HWY_UNLIKELY(hn::AllFalse(Tag<float>(), hn::Ge(hn::Abs(terms[j]), level))))
      below |= 1U << j;
  }
  return below & among;
}

template <int n, int k>
HWY_FLATTEN int64_t finish(const product::UnfinishedTiles& tiles, int16_t* drowned) {
  const Tag<float> d;
  const product::UnfinishedTiles t = tiles;
  const int64_t width = t.from.line_step;
  const unsigned present = (1U << t.rows) - 1;
  int64_t count = 0;
  Floats level = hn::Zero(d);
  for (int64_t pixel = 0, tile = 0; pixel < t.pixels; ++pixel) {
    if (pixel == tile * t.tile_pixels) level = drowning_level(t.swings + tile++ * width, width);
    const auto compute = [&](int64_t i, Floats(&terms)[k]) SPOOL_SIMD_LAMBDA {
      Floats points[n];
      load_points(t.from.data + pixel * width + i, t.from.term_step, points);
      combine<n, k>(points, terms);
    };
    // The first vector of channels nearly always settles it.
    Floats terms[k];
    compute(0, terms);
    unsigned left_out = terms_below(terms, level, present);
    if (HWY_UNLIKELY(left_out != 0)) {
      for (int64_t i = lane_count<float>; i < width && left_out != 0; i += lane_count<float>) {
        Floats others[k];
        compute(i, others);
        left_out = terms_below(others, level, left_out);
      }
      for (int j = 0; j < k; ++j) {
        if (left_out >> j & 1)
          drowned[count++] = static_cast<int16_t>(pixel * product::most_points + j);
      }
    }
    const unsigned stored = present & ~left_out;
    for_each_vector<float>(t.channels, [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
      if (i > 0) compute(i, terms);
      float* const column = t.to.data + pixel * t.to.line_step + i;
      const auto for_each_stored = [&](const auto& body) SPOOL_SIMD_LAMBDA {
        SPOOL_UNROLL
        for (int j = 0; j < k; ++j) {
          if (HWY_LIKELY(stored >> j & 1)) body(terms[j], column + j * t.to.term_step);
        }
      };
      if (t.epilogue.bias) {
        const Floats bias = lanes.load(d, t.epilogue.bias + i);
        SPOOL_UNROLL
        for (Floats& v : terms) v = hn::Add(v, bias);
      }
      if (t.epilogue.accumulate) {
        for_each_stored([&](Floats& v, float* to)
                            SPOOL_SIMD_LAMBDA { v = hn::Add(v, lanes.load(d, to)); });
      }
      if (t.epilogue.relu) {
        SPOOL_UNROLL
        for (Floats& v : terms) v = relu(v, t.epilogue.ceiling);
      }
      for_each_stored([&](Floats& v, float* to) SPOOL_SIMD_LAMBDA { lanes.store(v, d, to); });
    });
  }
  return count;
}

template <int n, int k = std::min(n, 2)>
constexpr product::PointKernels kernels_for_points() {
  product::PointKernels kernels = {&to_points<n, n>, {}, {}, {}};
  if constexpr (k + 1 < n) kernels = kernels_for_points<n, k + 1>();
  kernels.evaluate[k] = &to_points<n, k>;
  kernels.combine[k] = &from_points<n, k>;
  if constexpr (k <= product::longest_tile) kernels.finish[k] = &finish<n, k>;
  return kernels;
}

template <size_t... i>
constexpr auto kernels_for_all(std::index_sequence<i...> /*indices*/) {
  return std::array{kernels_for_points<product::point_counts[i]>()...};
}
#endif

const product::PointKernels* all_point_kernels() {
#if SPOOL_HAS_SIMD
  static constexpr auto kernels =
      kernels_for_all(std::make_index_sequence<product::point_counts.size()>());
  return kernels.data();
#else
  return nullptr;
#endif
}

}  // namespace
}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(all_point_kernels);

const product::PointKernels& product::point_kernels(int64_t points) {
  const auto index = std::ranges::find(point_counts, points) - point_counts.begin();
  return HWY_DYNAMIC_DISPATCH(all_point_kernels)()[index];
}

}  // namespace spool::cpu
#endif
