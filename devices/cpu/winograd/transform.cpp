// Compiles the routines of transform.h for each instruction set.
#include "devices/cpu/winograd/transform.h"

#include <utility>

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

/// Calls `body(from, to, lanes, is_plain)` at each vector of each line. Most of the work is
/// plain: whole vectors, every term, and no accumulation. It gets a loop of its own with no tests.
template <int terms, class Body>
HWY_INLINE void for_each_line_vector(const product::Transform& t, const Body& body) {
  constexpr int64_t lanes = lane_count<float>;
  const auto from_line = [&](int64_t line) {
    return t.from.data + (t.from_lines ? t.from_lines[line] : line * t.from.line_step);
  };
  const auto run = [&](int64_t begin, int64_t end, auto some_lanes, auto is_plain)
                       SPOOL_SIMD_LAMBDA {
                         if (begin == end) return;
                         // One flat loop, as lines are often only a vector or two long.
                         const float* from = from_line(0);
                         float* to = t.to.data;
                         for (int64_t line = 0, i = begin;;) {
                           body(from + i, to + i, some_lanes, is_plain);
                           i += lanes;
                           if (i < end) continue;
                           if (++line == t.lines) return;
                           i = begin;
                           from = from_line(line);
                           to += t.to.line_step;
                         }
                       };
  const int64_t whole = t.width / lanes * lanes;
  if (t.present.count >= terms && !t.accumulate) {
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
      t, [&](const float* from, float* to, auto lanes, auto is_plain) SPOOL_SIMD_LAMBDA {
        Floats terms[k];
        int64_t offset = 0;
        SPOOL_UNROLL
        for (int j = 0; j < k; ++j) {
          terms[j] = hn::Zero(d);
          if (is_plain || HWY_LIKELY(present >> j & 1)) {
            terms[j] = lanes.load(d, from + offset);
            offset += t.from.term_step;
          }
        }
        Floats points[n];
        if constexpr (k == n) {
          spread<n>(terms, points);
        } else {
          evaluate<n, k>(terms, points);
          if (t.scales) scale(points, t.scales);
        }
        SPOOL_UNROLL
        for (int j = 0; j < n; ++j) hn::StoreU(points[j], d, to + j * t.to.term_step);
      });
}

/// See magnitudes.h.
template <int n, int k, int i = 0>
HWY_INLINE Floats swing(const Floats (&points)[n]) {
  if constexpr (i == n - 1) {
    return hn::Abs(points[i]);
  } else {
    constexpr float gain = product::point_gain(n, k, i);
    return plus_times(swing<n, k, i + 1>(points), gain, hn::Abs(points[i]));
  }
}

template <int n, int k>
HWY_FLATTEN void from_points(const product::Transform& transform) {
  const Tag<float> d;
  const product::Transform t = transform;
  float* swings = t.swings;
  for_each_line_vector<k>(t, [&](const float* from, float* to, auto lanes,
                                 auto is_plain) SPOOL_SIMD_LAMBDA {
    Floats points[n];
    SPOOL_UNROLL
    for (int j = 0; j < n; ++j) points[j] = hn::LoadU(d, from + j * t.from.term_step);
    if (t.scales) scale(points, t.scales);
    if (swings) {
      hn::StoreU(hn::MulAdd(hn::Set(d, t.swing_gain), swing<n, k>(points), hn::LoadU(d, swings)), d,
                 swings);
      swings += lane_count<float>;
    }
    Floats terms[k];
    combine<n, k>(points, terms);
    SPOOL_UNROLL
    for (int j = 0; j < k; ++j) {
      if (!is_plain && HWY_UNLIKELY(j == t.present.count)) break;
      float* term = to + j * t.to.term_step;
      if (!is_plain && t.accumulate) terms[j] = hn::Add(terms[j], lanes.load(d, term));
      lanes.store(terms[j], d, term);
    }
  });
}

template <int n, int k = std::min(n, 2)>
constexpr product::PointKernels kernels_for_points() {
  product::PointKernels kernels = {&to_points<n, n>, {}, {}};
  if constexpr (k + 1 < n) kernels = kernels_for_points<n, k + 1>();
  kernels.evaluate[k] = &to_points<n, k>;
  kernels.combine[k] = &from_points<n, k>;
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
