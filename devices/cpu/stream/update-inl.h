// Optimiser steps, by the formulas of kernels::UpdateRule. Part of element_routines.cpp.
#include "devices/portable/update_rule.h"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

template <class T>
[[gnu::cold]] HWY_NOINLINE void update_one_by_one(const kernels::Update& update,
                                                  const kernels::UpdateItem& item, int64_t begin,
                                                  int64_t end) {
  const portable::UpdateBody<T> body{portable::update_coefficients<T>(update, item), item};
  for (int64_t i = begin; i < end; ++i) body(i);
}

template <class T>
void update_range(const kernels::Update& shared, const kernels::UpdateItem& item, int64_t begin,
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
  const auto least = all(portable::least_plain_square(static_cast<T>(update.eps)));
  const auto most = all(std::numeric_limits<T>::max());
  const bool has_l2 = item.l2 != 0;
  const bool has_decay = static_cast<T>(item.decay) != 0;
  const auto* gradients = static_cast<const T*>(item.gradient);
  const auto* parameters = static_cast<const T*>(item.parameter);
  auto* updated = static_cast<T*>(item.updated);
  auto* firsts = static_cast<T*>(item.first);
  auto* seconds = static_cast<T*>(item.second);

  for_each_vector<T>(end - begin, [&](int64_t offset, auto lanes) SPOOL_SIMD_LAMBDA {
    const int64_t i = begin + offset;
    // The moment of a dead unit would decay to a subnormal number and stay one, which makes some
    // CPUs a hundred times slower.
    const auto keep_first = [&](Vector<T> first) SPOOL_SIMD_LAMBDA {
      const auto subnormal = hn::Lt(hn::Abs(first), hn::Set(d, std::numeric_limits<T>::min()));
      lanes.store(hn::IfThenZeroElse(subnormal, first), d, firsts + i);
      return first;
    };
    const auto parameter = lanes.load(d, parameters + i);
    auto step = lanes.load(d, gradients + i);
    if (has_l2) step = hn::Add(step, hn::Mul(l2, parameter));
    if (update.rule != Rule::sgd) {
      const auto before = lanes.load(d, seconds + i);
      const auto second =
          hn::Add(hn::Mul(smoothing, before), hn::Mul(hn::Mul(second_share, step), step));
      const auto margin = hn::Min(before, hn::Min(hn::Sub(second, least), hn::Sub(most, second)));
      if (HWY_UNLIKELY(!hn::AllTrue(d, hn::Ge(margin, hn::Zero(d))))) {
        return update_one_by_one<T>(shared, item, i, HWY_MIN(i + lane_count<T>, end));
      }
      lanes.store(second, d, seconds + i);
      if (update.rule == Rule::adam) {
        const auto first = lanes.load(d, firsts + i);
        step = keep_first(hn::Add(first, hn::Mul(first_share, hn::Sub(step, first))));
      }
      step = hn::Div(step, hn::Add(hn::Mul(hn::Sqrt(second), root_scale), eps));
    }
    if (update.rule != Rule::adam && firsts) {
      const auto first = keep_first(hn::Add(hn::Mul(momentum, lanes.load(d, firsts + i)), step));
      step = update.nesterov ? hn::Add(step, hn::Mul(momentum, first)) : first;
    }
    step = hn::Mul(rate, step);
    if (has_decay) step = hn::Add(step, hn::Mul(decay, parameter));
    lanes.store(hn::Sub(parameter, step), d, updated + i);
  });
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
