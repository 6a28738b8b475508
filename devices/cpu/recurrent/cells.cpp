#include "devices/cpu/recurrent/cells.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/recurrent/cells.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/simd/lanes-inl.h"

#if SPOOL_HAS_SIMD
#include "devices/cpu/simd/math-inl.h"
#endif

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {
namespace {

#if SPOOL_HAS_SIMD
using math::sigmoid;
using math::tanh;

/// The slopes of the two functions, from their results.
template <class V>
HWY_INLINE V sigmoid_slope(V y) {
  return hn::NegMulAdd(y, y, y);
}
template <class V>
HWY_INLINE V tanh_slope(V y) {
  return hn::NegMulAdd(y, y, hn::Set(hn::DFromV<V>(), 1));
}

/// Calls `body(get, put)` for each vector of units. Those read and write it in a part of an array.
template <class T, class Body>
HWY_INLINE void for_each_unit(int64_t width, const Body& body) {
  for_each_vector<T>(width, [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
    body([&](const T* from, int part)
             SPOOL_SIMD_LAMBDA { return lanes.load(Tag<T>(), from + part * width + i); },
         [&](T* to, int part, Vector<T> value)
             SPOOL_SIMD_LAMBDA { lanes.store(value, Tag<T>(), to + part * width + i); });
  });
}

template <class T>
struct Lstm {
  enum Gate { input, forget, candidate, output };
  enum State { hidden, cell };

  static void step(int64_t width, const T* sums, Trace<T> trace, T* state, T* y) {
    for_each_unit<T>(width, [&](const auto& get, const auto& put) SPOOL_SIMD_LAMBDA {
      const auto i = sigmoid(hn::Add(get(trace.gates, input), get(sums, input)));
      const auto f = sigmoid(hn::Add(get(trace.gates, forget), get(sums, forget)));
      const auto g = tanh(hn::Add(get(trace.gates, candidate), get(sums, candidate)));
      const auto o = sigmoid(hn::Add(get(trace.gates, output), get(sums, output)));
      const auto c = get(state, cell);
      put(trace.old_hidden, 0, get(state, hidden));
      put(trace.kept, 0, c);
      put(trace.gates, input, i);
      put(trace.gates, forget, f);
      put(trace.gates, candidate, g);
      put(trace.gates, output, o);
      put(state, cell, hn::MulAdd(f, c, hn::Mul(i, g)));
    });
    // A loop of its own, since the chain of two functions is too long for the CPU to overlap.
    for_each_unit<T>(width, [&](const auto& get, const auto& put) SPOOL_SIMD_LAMBDA {
      const auto h = hn::Mul(get(trace.gates, output), tanh(get(state, cell)));
      put(state, hidden, h);
      put(y, 0, h);
    });
  }

  static void step_back(int64_t width, Trace<const T> trace, const T* dy, T* dstate, T* dgates,
                        T* /*dhidden*/) {
    for_each_unit<T>(width, [&](const auto& get, const auto& put) SPOOL_SIMD_LAMBDA {
      const auto i = get(trace.gates, input);
      const auto f = get(trace.gates, forget);
      const auto g = get(trace.gates, candidate);
      const auto o = get(trace.gates, output);
      const auto c = get(trace.kept, 0);
      const auto squashed = tanh(hn::MulAdd(f, c, hn::Mul(i, g)));
      const auto dh = hn::Add(get(dstate, hidden), get(dy, 0));
      const auto dc = hn::MulAdd(hn::Mul(dh, o), tanh_slope(squashed), get(dstate, cell));
      put(dgates, input, hn::Mul(dc, hn::Mul(g, sigmoid_slope(i))));
      put(dgates, forget, hn::Mul(dc, hn::Mul(c, sigmoid_slope(f))));
      put(dgates, candidate, hn::Mul(dc, hn::Mul(i, tanh_slope(g))));
      put(dgates, output, hn::Mul(dh, hn::Mul(squashed, sigmoid_slope(o))));
      put(dstate, hidden, hn::Zero(Tag<T>()));
      put(dstate, cell, hn::Mul(dc, f));
    });
  }
};

template <class T>
struct Gru {
  enum Gate { reset, update, candidate };

  static void step(int64_t width, const T* sums, Trace<T> trace, T* state, T* y) {
    for_each_unit<T>(width, [&](const auto& get, const auto& put) SPOOL_SIMD_LAMBDA {
      const auto r = sigmoid(hn::Add(get(trace.gates, reset), get(sums, reset)));
      const auto z = sigmoid(hn::Add(get(trace.gates, update), get(sums, update)));
      put(trace.gates, reset, r);
      put(trace.gates, update, z);
    });
    for_each_unit<T>(width, [&](const auto& get, const auto& put) SPOOL_SIMD_LAMBDA {
      const auto sum = get(sums, candidate);
      const auto n = tanh(hn::MulAdd(get(trace.gates, reset), sum, get(trace.gates, candidate)));
      const auto old = get(state, 0);
      const auto h = hn::MulAdd(get(trace.gates, update), hn::Sub(old, n), n);
      put(trace.gates, candidate, n);
      put(trace.kept, 0, sum);
      put(trace.old_hidden, 0, old);
      put(state, 0, h);
      put(y, 0, h);
    });
  }

  static void step_back(int64_t width, Trace<const T> trace, const T* dy, T* dstate, T* dinput,
                        T* dhidden) {
    for_each_unit<T>(width, [&](const auto& get, const auto& put) SPOOL_SIMD_LAMBDA {
      const auto r = get(trace.gates, reset);
      const auto z = get(trace.gates, update);
      const auto n = get(trace.gates, candidate);
      const auto dh = hn::Add(get(dstate, 0), get(dy, 0));
      const auto dn = hn::Mul(hn::NegMulAdd(dh, z, dh), tanh_slope(n));
      const auto dz = hn::Mul(dh, hn::Mul(hn::Sub(get(trace.old_hidden, 0), n), sigmoid_slope(z)));
      const auto dr = hn::Mul(dn, hn::Mul(get(trace.kept, 0), sigmoid_slope(r)));
      for (T* const to : {dinput, dhidden}) {
        put(to, reset, dr);
        put(to, update, dz);
      }
      put(dinput, candidate, dn);
      put(dhidden, candidate, hn::Mul(dn, r));
      put(dstate, 0, hn::Mul(dh, z));
    });
  }
};
#endif

template <class T>
const CellRoutines<T>* routines_for([[maybe_unused]] detail::Cell cell) {
#if SPOOL_HAS_SIMD
  static constexpr CellRoutines<T> lstm = {Lstm<T>::step, Lstm<T>::step_back};
  static constexpr CellRoutines<T> gru = {Gru<T>::step, Gru<T>::step_back};
  return cell == detail::Cell::lstm ? &lstm : &gru;
#else
  return nullptr;
#endif
}

const CellRoutines<float>* f32_cells(detail::Cell cell) { return routines_for<float>(cell); }
const CellRoutines<double>* f64_cells(detail::Cell cell) { return routines_for<double>(cell); }

}  // namespace
}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(f32_cells);
HWY_EXPORT(f64_cells);

template <>
const CellRoutines<float>* cell_routines(detail::Cell cell) {
  return HWY_DYNAMIC_DISPATCH(f32_cells)(cell);
}

template <>
const CellRoutines<double>* cell_routines(detail::Cell cell) {
  return HWY_DYNAMIC_DISPATCH(f64_cells)(cell);
}

}  // namespace spool::cpu
#endif
