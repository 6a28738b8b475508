// Softmax and cross-entropy in f32. Part of reduction_routines.cpp.

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

inline constexpr int64_t line_stretch = 1024;

/// Sums `term(i, logit - largest, lanes)` over a contiguous line, accurately at any length.
template <class Term>
HWY_INLINE double sum_over_line(const float* logits, int64_t length, float largest,
                                const Term& term) {
  const Tag<float> d;
  double total = 0;
  for (int64_t start = 0; start < length; start += line_stretch) {
    const int64_t count = HWY_MIN(line_stretch, length - start);
    auto sum = hn::Zero(d);
    for_each_vector<float>(count, [&]<class Lanes>(int64_t i, Lanes lanes) SPOOL_SIMD_LAMBDA {
      auto shifted = hn::Sub(lanes.load(d, logits + start + i), hn::Set(d, largest));
      if constexpr (std::is_same_v<Lanes, AllLanes>) {
        sum = hn::Add(sum, term(start + i, shifted, lanes));
      } else {
        const auto real = hn::FirstN(d, lanes.count);
        shifted = hn::IfThenElseZero(real, shifted);
        sum = hn::Add(sum, hn::IfThenElseZero(real, term(start + i, shifted, lanes)));
      }
    });
    total += hn::GetLane(hn::SumOfLanes(d, sum));
  }
  return total;
}

struct LogitLine {
  float largest;
  double sum_of_exps;
};

/// Leaves exp(logit - largest) in `exps` unless that is null.
HWY_NOINLINE inline LogitLine exponentiate(const float* logits, int64_t length, float* exps) {
  const float largest = Reduction<kernels::ReduceFn::max, float>::of_line(logits, length);
  // Memory would otherwise be idle during the arithmetic.
  const int64_t next_line = length * int64_t{sizeof(float)};
  const auto term = [=](int64_t i, Vector<float> shifted, auto lanes) SPOOL_SIMD_LAMBDA {
    const auto value = math::exp(shifted);
    prefetch(logits + i, next_line);
    if (exps) {
      prefetch(exps + i, next_line);
      lanes.store(value, Tag<float>(), exps + i);
    }
    return value;
  };
  return {largest, sum_over_line(logits, length, largest, term)};
}

/// y = (x - before) * factor - after.
HWY_INLINE void rescale(const float* x, float* y, int64_t length, double before, double factor,
                        double after) {
  write_row(y, length, false, [=](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
    const auto shifted = hn::Sub(lanes.load(Tag<float>(), x + i), math::all(before));
    return hn::MulSub(shifted, math::all(factor), math::all(after));
  });
}

/// Lines that are `width` adjacent columns of a [length, stride] matrix.
struct ColumnLines {
  /// A value for each line.
  using Values = Vector<float>[softmax_columns_together / lane_count<float>];

  int64_t length;
  int64_t stride;
  int64_t width;

  int64_t vectors() const { return kernels::divide_up(width, lane_count<float>); }

  /// Calls `body(offset, vector, lanes)` on each vector of some rows.
  template <class Body>
  HWY_INLINE void for_rows(int64_t begin, int64_t end, const Body& body) const {
    for (int64_t row = begin; row < end; ++row) {
      for_each_vector<float>(width, [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
        body(row * stride + i, i / lane_count<float>, lanes);
      });
    }
  }

  /// Sums `term(offset, vector, lanes)` by stretches, which keeps a long line accurate.
  template <class Term>
  HWY_INLINE void sum(Values& total, const Term& term) const {
    const auto stretch = static_cast<int64_t>(std::sqrt(length)) + 16;
    for (int64_t v = 0; v < vectors(); ++v) total[v] = hn::Zero(Tag<float>());
    for (int64_t start = 0; start < length; start += stretch) {
      Values part;
      for (int64_t v = 0; v < vectors(); ++v) part[v] = hn::Zero(Tag<float>());
      for_rows(start, HWY_MIN(start + stretch, length),
               [&](int64_t at, int64_t v, auto lanes)
                   SPOOL_SIMD_LAMBDA { part[v] = hn::Add(part[v], term(at, v, lanes)); });
      for (int64_t v = 0; v < vectors(); ++v) total[v] = hn::Add(total[v], part[v]);
    }
  }
};

/// Calls `body(offset, lines)` on the lines from `begin` to `end`. A stride of 1 is one line.
template <class Body>
HWY_INLINE void for_line_groups(const kernels::AxisExtents& extents, int64_t begin, int64_t end,
                                const Body& body) {
  for (int64_t line = begin; line < end;) {
    const int64_t column = extents.inner == 1 ? 0 : line % extents.inner;
    const int64_t width = std::min({softmax_columns_together, extents.inner - column, end - line});
    body((line - column) * extents.length + column,
         ColumnLines{extents.length, extents.inner, width});
    line += width;
  }
}

inline void softmax_columns(const float* x, float* y, ColumnLines lines, bool log) {
  const Tag<float> d;
  ColumnLines::Values largest;
  ColumnLines::Values total;
  for (int64_t v = 0; v < lines.vectors(); ++v) largest[v] = math::all(-math::infinity);
  lines.for_rows(0, lines.length, [&](int64_t at, int64_t v, auto lanes) SPOOL_SIMD_LAMBDA {
    largest[v] = hn::Max(largest[v], lanes.load(d, x + at));
  });
  lines.sum(total, [&](int64_t at, int64_t v, auto lanes) SPOOL_SIMD_LAMBDA {
    const auto shifted = hn::Sub(lanes.load(d, x + at), largest[v]);
    const auto value = math::exp(shifted);
    lanes.store(log ? shifted : value, d, y + at);
    return value;
  });
  for (int64_t v = 0; v < lines.vectors(); ++v) {
    total[v] = log ? math::log(total[v]) : hn::Div(math::all(1), total[v]);
  }
  lines.for_rows(0, lines.length, [&](int64_t at, int64_t v, auto lanes) SPOOL_SIMD_LAMBDA {
    const auto value = lanes.load(d, y + at);
    lanes.store(log ? hn::Sub(value, total[v]) : hn::Mul(value, total[v]), d, y + at);
  });
}

inline void softmax_lines(const kernels::Softmax& softmax, int64_t begin, int64_t end) {
  for_line_groups(
      softmax.extents, begin, end, [&](int64_t offset, ColumnLines lines) SPOOL_SIMD_LAMBDA {
        const float* x = static_cast<const float*>(softmax.x) + offset;
        float* y = static_cast<float*>(softmax.y) + offset;
        if (lines.stride > 1) {
          softmax_columns(x, y, lines, softmax.log);
        } else if (softmax.log) {
          const LogitLine summary = exponentiate(x, lines.length, nullptr);
          rescale(x, y, lines.length, summary.largest, 1, std::log(summary.sum_of_exps));
        } else {
          rescale(y, y, lines.length, 0, 1 / exponentiate(x, lines.length, y).sum_of_exps, 0);
        }
      });
}

inline void softmax_grad_lines(const kernels::SoftmaxGrad& grad, int64_t begin, int64_t end) {
  const Tag<float> d;
  const bool log = grad.log;
  const bool stream =
      grad.dx != grad.dy && outgrows_cache(3 * grad.extents.count() * sizeof(float));
  for_line_groups(
      grad.extents, begin, end, [&](int64_t offset, ColumnLines lines) SPOOL_SIMD_LAMBDA {
        const float* y = static_cast<const float*>(grad.y) + offset;
        const float* dy = static_cast<const float*>(grad.dy) + offset;
        float* dx = static_cast<float*>(grad.dx) + offset;
        const auto term = [=](int64_t at, auto, auto lanes) SPOOL_SIMD_LAMBDA {
          const auto upstream = lanes.load(d, dy + at);
          return log ? upstream : masked_product(upstream, lanes.load(d, y + at));
        };
        const auto slope = [=](int64_t at, Vector<float> total, auto lanes) SPOOL_SIMD_LAMBDA {
          const auto result = lanes.load(d, y + at);
          const auto upstream = lanes.load(d, dy + at);
          if (!log) return masked_product(result, hn::Sub(upstream, total));
          const auto chance = math::exp(result);
          const auto vanishes = hn::Or(hn::Eq(chance, hn::Zero(d)), hn::Eq(total, hn::Zero(d)));
          return hn::IfThenElse(vanishes, upstream, hn::NegMulAdd(chance, total, upstream));
        };
        if (lines.stride > 1) {
          ColumnLines::Values total;
          lines.sum(total, term);
          lines.for_rows(0, lines.length, [&](int64_t at, int64_t v, auto lanes) SPOOL_SIMD_LAMBDA {
            lanes.store(slope(at, total[v], lanes), d, dx + at);
          });
        } else {
          const auto total = math::all(sum_over_line(y, lines.length, 0, term));
          const int64_t next_line = lines.length * int64_t{sizeof(float)};
          write_row(dx, lines.length, stream, [&](int64_t at, auto lanes) SPOOL_SIMD_LAMBDA {
            prefetch(y + at, next_line);
            prefetch(dy + at, next_line);
            return slope(at, total, lanes);
          });
        }
      });
  finish_stores(stream);
}

/// `label` is negative if it is out of range.
inline float loss_of_row(const float* logits, int64_t classes, int64_t label, double smoothing) {
  const LogitLine summary = exponentiate(logits, classes, nullptr);
  const double log_of_exps = std::log(summary.sum_of_exps);
  double loss = 0;
  if (smoothing < 1 && label >= 0) {
    loss += (1 - smoothing) * (log_of_exps - (double{logits[label]} - summary.largest));
  }
  if (smoothing > 0) {
    // Logits masked with the lowest float must not overflow a stretch's sum.
    const auto scaled = [](int64_t, Vector<float> shifted, auto) SPOOL_SIMD_LAMBDA {
      return hn::Mul(shifted, math::all(1.0F / line_stretch));
    };
    const double total = sum_over_line(logits, classes, summary.largest, scaled) * line_stretch;
    loss += smoothing * (log_of_exps - total / static_cast<double>(classes));
  }
  return static_cast<float>(loss);
}

inline void cross_entropy_rows(const kernels::CrossEntropy& loss, int64_t begin, int64_t end) {
  const int64_t classes = loss.classes;
  const double least_target = loss.smoothing / static_cast<double>(classes);
  for (int64_t row = begin; row < end; ++row) {
    const float* logits = static_cast<const float*>(loss.logits) + row * classes;
    const int64_t label = loss.labels[row] < classes ? loss.labels[row] : -1;
    if (!loss.dy) {
      static_cast<float*>(loss.y)[row] = loss_of_row(logits, classes, label, loss.smoothing);
      continue;
    }
    float* y = static_cast<float*>(loss.y) + row * classes;
    const double dy = static_cast<const float*>(loss.dy)[row];
    const double sum_of_exps = exponentiate(logits, classes, y).sum_of_exps;
    if (HWY_UNLIKELY(!std::isfinite(dy * sum_of_exps))) {
      for (int64_t c = 0; c < classes; ++c) {
        const double slope =
            y[c] / sum_of_exps - least_target - (c == label ? 1 - loss.smoothing : 0);
        y[c] = dy == 0 || slope == 0 ? 0 : static_cast<float>(dy * slope);
      }
      continue;
    }
    const double chance = label >= 0 ? y[label] / sum_of_exps : 0;
    rescale(y, y, classes, 0, dy / sum_of_exps, dy * least_target);
    if (label >= 0)
      y[label] = static_cast<float>(dy * (chance - least_target - (1 - loss.smoothing)));
  }
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
