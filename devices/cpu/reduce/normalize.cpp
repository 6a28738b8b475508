// Batch norm on ordinary channels. One that is extreme or not finite leaves the whole tensor to the
// portable kernels.
#include "devices/kernels/normalize.h"

#include <cmath>
#include <vector>

#include "devices/cpu/reduce/channel_patches.h"
#include "devices/cpu/tuned.h"
#include "devices/kernels/reduce.h"
#include "devices/portable/rules/normalize_rule.h"

namespace spool::cpu {
namespace {

/// Runs batch norm's routines over a tensor, with the numbers in `channels`.
template <class T>
class NormPasses {
 public:
  struct Channel {
    T mean = 0;
    T gain = 0;
    T bias = 0;
    T mean_slope = 0;
    T variance_slope = 0;
  };
  struct Sums {
    double first;
    double second;
  };

  explicit NormPasses(const kernels::AxisExtents& extents, bool is_banded = false)
      : channels(extents.length), patches_(extents, is_banded) {}

  explicit NormPasses(const kernels::Normalize& norm)
      : NormPasses(norm.extents, norm.wider_channels != 0) {
    for (size_t c = 0; c < channels.size(); ++c) {
      const auto channel = portable::NormChannel<T>::of(norm, c);
      channels[c] = {.mean = channel.mean, .gain = channel.gain, .bias = channel.bias};
    }
  }

  void write(ReductionRoutines::Norm routine, const NormJob& job) const {
    for_each_patch(job.stream, [&](int64_t, int64_t, const Patch& patch, NormColumns<T>& columns) {
      routine(job, patch, &columns);
    });
  }

  /// Each channel's two sums.
  std::vector<Sums> sum(ReductionRoutines::Norm routine, const NormJob& job) const {
    const int64_t count = std::ssize(channels);
    const detail::Scratch<Sums> partial(patches_.pieces() * count);
    for_each_patch(job.stream, [&](int64_t group, int64_t piece, const Patch& patch,
                                   NormColumns<T>& columns) {
      const int64_t cleared = kernels::divide_up(patch.width, widest_vector) * widest_vector;
      std::fill_n(columns.first_sum.begin(), cleared, T{0});
      std::fill_n(columns.second_sum.begin(), cleared, T{0});
      routine(job, patch, &columns);
      Sums* sums = partial.data() + piece * count + patches_.first_channel(group);
      for (int64_t c = 0, period = patches_.channels(group); c < period; ++c) {
        Sums own{};
        for (int64_t column = c; column < patch.width; column += period) {
          own = {own.first + columns.first_sum[column], own.second + columns.second_sum[column]};
        }
        sums[c] = own;
      }
    });
    std::vector<Sums> totals(count);
    parallel_for(count, grain_for(patches_.pieces()), [&](int64_t begin, int64_t end) {
      for (int64_t piece = 0; piece < patches_.pieces(); ++piece) {
        for (int64_t c = begin; c < end; ++c) {
          const Sums& own = partial.data()[piece * count + c];
          totals[c] = {totals[c].first + own.first, totals[c].second + own.second};
        }
      }
    });
    return totals;
  }

  std::vector<Channel> channels;

 private:
  template <class Body>
  void for_each_patch(bool stream, const Body& body) const {
    const int64_t groups = patches_.groups();
    const int64_t grain = grain_for(patches_.elements_per_patch() + 256);
    parallel_for(patches_.pieces() * groups, grain, [&](int64_t begin, int64_t end) {
      NormColumns<T> columns;
      for (int64_t task = begin; task < end; ++task) {
        const Patch patch = patches_.patch(task % groups, task / groups);
        if (task == begin || groups > 1) spread(task % groups, patch.width, columns);
        body(task % groups, task / groups, patch, columns);
      }
      finish_stores(stream);
    });
  }

  void spread(int64_t group, int64_t width, NormColumns<T>& columns) const {
    const Channel* first = channels.data() + patches_.first_channel(group);
    for (int64_t c = 0, period = patches_.channels(group); c < period; ++c) {
      const Channel channel = first[c];
      for (int64_t column = c; column < width; column += period) {
        columns.mean[column] = channel.mean;
        columns.gain[column] = channel.gain;
        columns.bias[column] = channel.bias;
        columns.mean_slope[column] = channel.mean_slope;
        columns.variance_slope[column] = channel.variance_slope;
      }
    }
  }

  ChannelPatches patches_;
};

/// Starts each mean at that of a few elements from all over the tensor.
template <class T>
void guess_means(const kernels::Moments& moments, NormPasses<T>& passes) {
  constexpr int samples = 8;
  const auto [outer, channels, inner] = moments.extents;
  std::array<int64_t, samples> offsets{};
  for (int i = 0; i < samples; ++i) {
    // Steps of the golden ratio do not keep landing on the same pixel of each image.
    const double fraction = std::fmod(0.6180339887 * (i + 1), 1);
    const auto place = static_cast<int64_t>(fraction * static_cast<double>(outer * inner));
    offsets[i] = place / inner * channels * inner + place % inner;
  }
  for (int64_t c = 0; c < channels; ++c) {
    double sum = 0;
    for (const int64_t offset : offsets)
      sum += static_cast<const T*>(moments.x)[offset + c * inner];
    passes.channels[c].mean = std::isfinite(sum) ? static_cast<T>(sum / samples) : 0;
  }
}

/// One pass sums the distances from a guess at the mean, and their squares. That cancels badly
/// only if the guess was several deviations off, and then a second pass starts from the true mean.
template <class T>
void find_moments(const ReductionRoutines& routines, const kernels::Moments& moments) {
  const auto count = static_cast<double>(moments.extents.outer * moments.extents.inner);
  NormPasses<T> passes(moments.extents);
  guess_means(moments, passes);
  bool settled = false;
  for (int pass = 0; pass < 2 && !settled; ++pass) {
    const auto sums = passes.sum(routines.sum_moments, {moments.x});
    settled = true;
    for (size_t c = 0; c < sums.size(); ++c) {
      const double miss = sums[c].first / count;
      const double variance = std::max(sums[c].second / count - miss * miss, 0.0);
      const auto mean = static_cast<T>(passes.channels[c].mean + miss);
      static_cast<T*>(moments.mean)[c] = mean;
      static_cast<T*>(moments.variance)[c] = static_cast<T>(variance);
      static_cast<T*>(moments.deviation)[c] =
          std::sqrt(static_cast<T>(variance) + static_cast<T>(moments.eps));
      if (miss * miss > 4 * variance) {
        passes.channels[c].mean = mean;
        settled = false;
      }
    }
  }
}

/// Declines if a sum is not finite, unless dx has been written by then.
template <class T>
kernels::Path find_gradients(const ReductionRoutines& routines,
                             const kernels::NormalizeGrad& grad) {
  const kernels::Normalize& norm = grad.forward;
  const bool stream = grad.dx != grad.dy && outgrows_cache(3 * norm.extents.count() * sizeof(T));
  const NormJob job{norm.x, grad.dy, grad.dx, norm.relu, stream};
  NormPasses<T> passes(norm);
  if (grad.summed_over) {
    for (size_t c = 0; c < passes.channels.size(); ++c) {
      const auto slopes = portable::NormChannel<T>::of(norm, c).template given_slopes<T>(grad, c);
      passes.channels[c].mean_slope = slopes.constant;
      passes.channels[c].variance_slope = slopes.per_distance;
    }
    passes.write(routines.input_grad, job);
    return "simd";
  }
  const bool one_pass = grad.dx && !grad.batch_statistics;
  const auto sums = one_pass
                        ? passes.sum(routines.fixed_grad, job)
                        : passes.sum(routines.sum_slopes, {norm.x, grad.dy, nullptr, norm.relu});
  for (size_t c = 0; c < sums.size(); ++c) {
    if (!one_pass && !std::isfinite(sums[c].first + sums[c].second)) return kernels::declined;
    const auto slopes = portable::NormChannel<T>::of(norm, c).template finish_sums<T>(
        grad, c, sums[c].first, sums[c].second);
    passes.channels[c].mean_slope = slopes.constant;
    passes.channels[c].variance_slope = slopes.per_distance;
  }
  if (grad.dx && !one_pass) passes.write(routines.input_grad, job);
  return "simd";
}

/// The least and the greatest of some numbers, or NaNs.
template <class T>
std::array<T, 2> range_of(const void* values, int64_t count) {
  std::array<T, 2> range{};
  reduction_routines(dtype_of<T>)->min.lines(values, 1, count, &range[0]);
  reduction_routines(dtype_of<T>)->max.lines(values, 1, count, &range[1]);
  return range;
}

bool are_ordinary(const kernels::Moments& moments) {
  return detail::visit_float(moments.dtype, [&]<class T>(T) {
    const auto [least, greatest] = range_of<T>(moments.deviation, moments.extents.length);
    return portable::is_ordinary(least) && portable::is_ordinary(greatest);
  });
}

bool are_ordinary(const kernels::Normalize& norm) {
  if (norm.wider_channels != 0 && norm.extents.length > widest_patch) return false;
  return detail::visit_float(norm.dtype, [&]<class T>(T) {
    const auto mean = range_of<T>(norm.mean, norm.extents.length);
    const auto spread = range_of<T>(norm.spread, norm.extents.length);
    const auto scale = range_of<T>(norm.scale, norm.extents.length);
    return portable::NormChannel<T>::of(norm, mean[0], spread[0], scale[0], 0).ordinary &&
           portable::NormChannel<T>::of(norm, mean[1], spread[1], scale[1], 0).ordinary;
  });
}

/// Whether each channel is one run, and short enough for plain sums in a vector's lanes.
bool has_short_runs(const kernels::AxisExtents& extents) {
  return extents.outer == 1 && extents.inner > 1 && extents.inner <= 4096;
}

template <class Kernel>
kernels::Path by_runs(void (*routine)(const Kernel&, int64_t, int64_t), const Kernel& kernel,
                      const kernels::AxisExtents& extents) {
  parallel_for(extents.length, grain_for(extents.inner + 64),
               [&](int64_t begin, int64_t end) { routine(kernel, begin, end); });
  return "runs";
}

}  // namespace

kernels::Path run_tuned(const kernels::Moments& moments) {
  const ReductionRoutines* routines = reduction_routines(moments.dtype);
  if (!routines) return kernels::declined;
  kernels::Path path = "simd";
  if (has_short_runs(moments.extents)) {
    path = by_runs(routines->run_moments, moments, moments.extents);
  } else {
    detail::visit_float(moments.dtype, [&]<class T>(T) { find_moments<T>(*routines, moments); });
  }
  return are_ordinary(moments) ? path : kernels::declined;
}

kernels::Path run_tuned(const kernels::Normalize& norm) {
  const ReductionRoutines* routines = reduction_routines(norm.dtype);
  if (!routines || !are_ordinary(norm)) return kernels::declined;
  if (has_short_runs(norm.extents)) return by_runs(routines->normalize_runs, norm, norm.extents);
  const bool stream =
      norm.y != norm.x && outgrows_cache(2 * norm.extents.count() * size_of(norm.dtype));
  const NormJob job{.x = norm.x,
                    .result = norm.y,
                    .relu = norm.relu,
                    .stream = stream,
                    .result_step = norm.wider_channels};
  detail::visit_float(norm.dtype,
                      [&]<class T>(T) { NormPasses<T>(norm).write(routines->normalize, job); });
  return "simd";
}

kernels::Path run_tuned(const kernels::NormalizeGrad& grad) {
  const ReductionRoutines* routines = reduction_routines(grad.forward.dtype);
  if (!routines || !are_ordinary(grad.forward)) return kernels::declined;
  const kernels::AxisExtents& extents = grad.forward.extents;
  if (grad.batch_statistics && has_short_runs(extents))
    return by_runs(routines->run_gradients, grad, extents);
  return detail::visit_float(grad.forward.dtype,
                             [&]<class T>(T) { return find_gradients<T>(*routines, grad); });
}

}  // namespace spool::cpu
