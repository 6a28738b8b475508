// Optimiser steps, by the formulas of kernels::UpdateRule. Part of element_routines.cpp.
#include "devices/portable/rules/update_rule.h"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

template <class T>
[[gnu::cold]] HWY_NOINLINE void update_one_by_one(const kernels::Update& update,
                                                  const kernels::UpdateItem& item, int64_t begin,
                                                  int64_t end) {
  const portable::UpdateBody<T> body{portable::update_coefficients<T>(update, item), item};
  for (int64_t i = begin; i < end; ++i) body(i);
}

/// `is_usual` says that there is no L2 penalty, and that eps outweighs what underflows.
template <class T, kernels::UpdateRule rule, bool is_usual>
void update_vectors(const kernels::Update& shared, const kernels::UpdateItem& item, int64_t begin,
                    int64_t end) {
  using Rule = kernels::UpdateRule;
  const Tag<T> d;
  const kernels::Update update = shared;
  const auto all = [d](double value)
                       SPOOL_SIMD_LAMBDA { return hn::Set(d, static_cast<T>(value)); };
  const auto rate = all(item.rate);
  const auto decay = all(item.decay);
  const auto l2 = all(item.l2);
  const auto root_scale = all(item.root_scale);
  const auto momentum = all(update.momentum);
  const auto first_share = all(1 - update.momentum);
  const auto smoothing = all(update.smoothing);
  const auto second_share = all(1 - update.smoothing);
  const auto eps = all(update.eps);
  const T least = portable::least_plain_square(static_cast<T>(update.eps));
  // As unsigned bits, whatever is negative or not finite lies above the largest number.
  const auto bits = [](Vector<T> x) SPOOL_SIMD_LAMBDA { return hn::BitCast(Tag<Word<T>>(), x); };
  const auto most = bits(all(std::numeric_limits<T>::max()));
  const bool has_l2 = !is_usual && item.l2 != 0;
  const bool has_decay = static_cast<T>(item.decay) != 0;
  const auto* gradients = static_cast<const T*>(item.gradient);
  const auto* parameters = static_cast<const T*>(item.parameter);
  auto* updated = static_cast<T*>(item.updated);
  auto* firsts = static_cast<T*>(item.first);
  auto* seconds = static_cast<T*>(item.second);

  // Leaves a vector with an extreme moment as it is, and returns whether it did.
  const auto declines = [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
    // The moment of a dead unit would decay to a subnormal number and stay one, which makes some
    // CPUs a hundred times slower.
    const auto keep_first = [&](Vector<T> first) SPOOL_SIMD_LAMBDA {
      const auto subnormal = hn::Lt(hn::Abs(first), hn::Set(d, std::numeric_limits<T>::min()));
      lanes.store(hn::IfThenZeroElse(subnormal, first), d, firsts + i);
      return first;
    };
    const auto parameter = lanes.load(d, parameters + i);
    auto step = lanes.load(d, gradients + i);
    if (rule == Rule::average) {
      const auto error = lanes.load(d, firsts + i);
      const auto move = hn::Add(error, hn::Mul(rate, hn::Sub(hn::Sub(parameter, step), error)));
      const auto moved = hn::Sub(parameter, move);
      keep_first(hn::IfThenElseZero(hn::IsFinite(move), hn::Sub(move, hn::Sub(parameter, moved))));
      lanes.store(hn::IfThenElse(hn::IsFinite(move), moved, step), d, updated + i);
      return false;
    }
    if (has_l2) step = hn::Add(step, hn::Mul(l2, parameter));
    if (rule != Rule::sgd) {
      const auto before = lanes.load(d, seconds + i);
      const auto second =
          hn::Add(hn::Mul(smoothing, before), hn::Mul(hn::Mul(second_share, step), step));
      if (!hn::AllFalse(Tag<Word<T>>(), hn::Gt(hn::Max(bits(before), bits(second)), most)) ||
          (!is_usual && !hn::AllFalse(d, hn::Lt(second, all(least))))) {
        return true;
      }
      lanes.store(second, d, seconds + i);
      if (rule == Rule::adam) {
        const auto first = lanes.load(d, firsts + i);
        step = keep_first(hn::Add(first, hn::Mul(first_share, hn::Sub(step, first))));
      }
      step = rule == Rule::rmsprop_tf
                 ? hn::Mul(rate, hn::Div(step, hn::Sqrt(hn::Add(second, eps))))
                 : hn::Div(step, hn::Add(hn::Mul(hn::Sqrt(second), root_scale), eps));
    }
    if (rule != Rule::adam && firsts) {
      const auto first = keep_first(hn::Add(hn::Mul(momentum, lanes.load(d, firsts + i)), step));
      step = update.nesterov ? hn::Add(step, hn::Mul(momentum, first)) : first;
    }
    if (rule != Rule::rmsprop_tf) step = hn::Mul(rate, step);
    if (has_decay) step = hn::Add(step, hn::Mul(decay, parameter));
    lanes.store(hn::Sub(parameter, step), d, updated + i);
    return false;
  };
  // A call among the vectors would cost the constants their registers.
  constexpr int64_t width = lane_count<T>;
  for (int64_t start = begin; start < end; start += 64 * width) {
    uint64_t declined = 0;
    for_each_vector<T>(HWY_MIN(64 * width, end - start),
                       [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
                         if (HWY_UNLIKELY(declines(start + i, lanes)))
                           declined |= uint64_t{1} << (i / width);
                       });
    for (int64_t i = start; declined != 0; declined >>= 1, i += width) {
      if (declined & 1) update_one_by_one<T>(shared, item, i, HWY_MIN(i + width, end));
    }
  }
}

template <class T>
void update_range(const kernels::Update& update, const kernels::UpdateItem& item, int64_t begin,
                  int64_t end) {
  using enum kernels::UpdateRule;
  const bool is_usual =
      item.l2 == 0 && portable::least_plain_square(static_cast<T>(update.eps)) == 0;
  const auto routine = update.rule == sgd          ? update_vectors<T, sgd, false>
                       : update.rule == rmsprop    ? update_vectors<T, rmsprop, false>
                       : update.rule == rmsprop_tf ? update_vectors<T, rmsprop_tf, false>
                       : update.rule == average    ? update_vectors<T, average, true>
                       : is_usual                  ? update_vectors<T, adam, true>
                                                   : update_vectors<T, adam, false>;
  routine(update, item, begin, end);
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
