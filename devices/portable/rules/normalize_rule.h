// Batch norm's formulas on one channel, for every kernel that runs it.
#pragma once

#include <cmath>
#include <limits>

#include "devices/kernels/normalize.h"

namespace spool::portable {

/// Whether plain arithmetic in T on a channel with these numbers is far from overflow and
/// underflow. A NaN is not.
template <class T>
SPOOL_HD bool is_ordinary(T deviation, T mean = 0, T scale = 1) {
  constexpr auto limit = static_cast<T>(sizeof(T) == sizeof(float) ? 0x1p32 : 0x1p256);
  return deviation >= 1 / limit && deviation <= limit && std::fabs(scale) <= limit * limit &&
         std::fabs(mean) <= limit * limit * limit;
}

template <class T>
SPOOL_HD T times_or_zero(T a, T b) {
  return a == 0 ? T{0} : a * b;
}

/// The share of dx that comes by way of the batch's statistics, per unit of gain.
template <class T>
struct StatisticSlopes {
  T constant;
  T per_distance;
};

/// An ordinary channel multiplies x - mean by one gain, with the same bits in every kernel, so any
/// of them may recompute another's relu. Any other channel divides by its deviation first.
template <class T>
struct NormChannel {
  T mean;
  T deviation;
  T gain;
  T bias;
  bool ordinary;

  SPOOL_HD static NormChannel of(const kernels::Normalize& kernel, T mean, T spread, T scale,
                                 T bias) {
    const T deviation = deviation_of(kernel, spread);
    const bool ordinary = is_ordinary(deviation, mean, scale);
    return {mean, deviation, ordinary ? scale / deviation : scale, bias, ordinary};
  }

  SPOOL_HD static NormChannel of(const kernels::Normalize& kernel, int64_t channel) {
    const auto read = [&](const void* values) { return static_cast<const T*>(values)[channel]; };
    return of(kernel, read(kernel.mean), read(kernel.spread), read(kernel.scale),
              read(kernel.bias));
  }

  SPOOL_HD static T deviation_of(const kernels::Normalize& kernel, T spread) {
    // A constant channel with no eps has no slope to speak of, and so gets a gradient of 0.
    if (kernel.has_deviation) return spread == 0 ? std::numeric_limits<T>::infinity() : spread;
    const T deviation = std::sqrt(spread + static_cast<T>(kernel.eps));
    return is_ordinary(deviation) ? deviation : static_cast<T>(std::sqrt(spread + kernel.eps));
  }

  /// From the mean: in deviations, unless the channel is ordinary.
  SPOOL_HD T distance(T x) const {
    const T centered = x - mean;
    if (ordinary || (centered == 0 && deviation == 0)) return centered;
    return std::isinf(centered) ? (x / 2 - mean / 2) / deviation * 2 : centered / deviation;
  }

  SPOOL_HD T before_relu(T x) const { return distance(x) * gain + bias; }

  SPOOL_HD T output(T x, bool relu) const {
    const T y = before_relu(x);
    return relu && y < 0 ? T{0} : y;
  }

  SPOOL_HD T dy_before_relu(T x, T dy, bool relu) const {
    return relu && before_relu(x) <= 0 ? T{0} : dy;
  }

  /// Writes dscale and dbias, given the channel's sums of dy and of dy * distance.
  template <class Work>
  SPOOL_HD StatisticSlopes<Work> finish_sums(const kernels::NormalizeGrad& kernel, int64_t channel,
                                             double dy, double dy_times_distance) const {
    const kernels::AxisExtents& extents = kernel.forward.extents;
    const auto count = static_cast<double>(extents.outer * extents.inner);
    const double unit = ordinary ? deviation : 1;
    static_cast<T*>(kernel.dbias)[channel] = static_cast<T>(dy);
    static_cast<T*>(kernel.dscale)[channel] = static_cast<T>(dy_times_distance / unit);
    if (!kernel.batch_statistics) return {0, 0};
    return {static_cast<Work>(dy / count),
            static_cast<Work>(dy_times_distance / (count * unit * unit))};
  }

  /// The same slopes, for a kernel that is given dscale and dbias.
  template <class Work>
  SPOOL_HD StatisticSlopes<Work> given_slopes(const kernels::NormalizeGrad& kernel,
                                              int64_t channel) const {
    const auto mean_of = [&](const void* sums) {
      return static_cast<const T*>(sums)[channel] / static_cast<Work>(kernel.summed_over);
    };
    return {mean_of(kernel.dbias), mean_of(kernel.dscale) / (ordinary ? deviation : 1)};
  }

  /// `dy` has passed the relu.
  template <class Work>
  SPOOL_HD T input_grad(T x, T dy, StatisticSlopes<Work> slopes) const {
    const Work own = dy - slopes.constant - times_or_zero<Work>(slopes.per_distance, distance(x));
    if (ordinary) return static_cast<T>(own * gain);
    return own == 0 ? T{0} : static_cast<T>(static_cast<double>(own) * gain / deviation);
  }
};

}  // namespace spool::portable
