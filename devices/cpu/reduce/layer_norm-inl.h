// Layer norm, a row at a time. A row stays in cache between its passes, while a later one is
// fetched. Part of reduction_routines.cpp.

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

template <class T>
struct LayerNormRow {
  const T* x;
  int64_t lead;  ///< In bytes.
  bool ordinary;
  Vector<T> mean;
  Vector<T> gain;

  HWY_INLINE static LayerNormRow of(const kernels::NormalizeRows& norm, int64_t row) {
    const T* x = static_cast<const T*>(norm.x) + row * norm.length;
    const int64_t lead = HWY_MAX(norm.length * int64_t{sizeof(T)}, prefetch_distance);
    const auto [mean, variance] = moments_of_run(x, norm.length, lead);
    const T deviation = std::sqrt(variance + static_cast<T>(norm.eps));
    return {x, lead, portable::is_ordinary(deviation, mean), hn::Set(Tag<T>(), mean),
            hn::Set(Tag<T>(), 1 / deviation)};
  }

  template <class Lanes>
  HWY_INLINE Vector<T> standard(int64_t i, Lanes lanes) const {
    return hn::Mul(hn::Sub(lanes.load(Tag<T>(), x + i), mean), gain);
  }
};

template <class T>
bool layer_norm_rows(const kernels::NormalizeRows& shared, int64_t begin, int64_t end,
                     bool stream) {
  const kernels::NormalizeRows norm = shared;
  const Tag<T> d;
  const T* scale = static_cast<const T*>(norm.scale);
  const T* bias = static_cast<const T*>(norm.bias);
  for (int64_t r = begin; r < end; ++r) {
    const auto row = LayerNormRow<T>::of(norm, r);
    if (!row.ordinary) return false;
    write_row(static_cast<T*>(norm.y) + r * norm.length, norm.length, stream,
              [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
                return hn::MulAdd(row.standard(i, lanes), lanes.load(d, scale + i),
                                  lanes.load(d, bias + i));
              });
  }
  return true;
}

template <class T>
bool layer_norm_grad_rows(const kernels::NormalizeRowsGrad& shared, int64_t begin, int64_t end,
                          bool stream) {
  const kernels::NormalizeRowsGrad grad = shared;
  const Tag<T> d;
  const int64_t length = grad.forward.length;
  const T* scale = static_cast<const T*>(grad.forward.scale);
  T* dscale = static_cast<T*>(grad.dscale);
  T* dbias = static_cast<T*>(grad.dbias);
  for (int64_t r = begin; r < end; ++r) {
    const auto row = LayerNormRow<T>::of(grad.forward, r);
    const T* dy = static_cast<const T*>(grad.dy) + r * length;
    const auto [sum, moment] =
        two_sums<T>(length, [&](int64_t i, auto lanes, SumPair<T>& pair) SPOOL_SIMD_LAMBDA {
          prefetch(dy + i, row.lead);
          const auto own = lanes.load(d, dy + i);
          const auto standard = row.standard(i, lanes);
          lanes.store(hn::MulAdd(own, standard, lanes.load(d, dscale + i)), d, dscale + i);
          lanes.store(hn::Add(own, lanes.load(d, dbias + i)), d, dbias + i);
          pair.add(hn::Mul(own, lanes.load(d, scale + i)), standard);
        });
    // Finite sums mean that no 0 in dy has met a NaN or an infinity.
    if (!row.ordinary || !std::isfinite(sum + moment)) return false;
    const auto mean_slope = hn::Set(d, sum / static_cast<T>(length));
    const auto variance_slope = hn::Set(d, moment / static_cast<T>(length));
    write_row(static_cast<T*>(grad.dx) + r * length, length, stream,
              [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
                const auto scaled = hn::Mul(lanes.load(d, dy + i), lanes.load(d, scale + i));
                const auto own = hn::NegMulAdd(row.standard(i, lanes), variance_slope,
                                               hn::Sub(scaled, mean_slope));
                return hn::Mul(own, row.gain);
              });
  }
  return true;
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
