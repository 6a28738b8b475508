#include "devices/kernels/normalize.h"

#include <cmath>

#include "devices/portable/portable.h"
#include "devices/portable/rules/normalize_rule.h"

namespace spool::portable {
namespace {

/// Lays [outer, channels, inner] out for the reduce skeleton, with one output for each channel.
struct ChannelLines {
  kernels::AxisExtents extents;

  SPOOL_HD int64_t length() const { return extents.outer * extents.inner; }
  SPOOL_HD double average(double total) const { return total / static_cast<double>(length()); }
  kernels::AxisExtents to_reduce() const { return {1, length(), extents.length}; }

  SPOOL_HD int64_t offset(ReducePosition at) const {
    if (extents.inner == 1) return at.offset;
    const int64_t outer = at.along / extents.inner;
    return (outer * extents.length + at.output) * extents.inner + at.along % extents.inner;
  }
};

struct TwoSums {
  double first;
  double second;
};

/// A power of two that brings a channel's largest element near 1, and nearly the mean times that.
struct MomentFrame {
  double factor;
  double guess;
};

/// The first pass. Its sum is of shares too small to overflow.
template <class T>
struct MomentFrameReducer {
  struct Value {
    double half_mean;
    double largest;
  };
  kernels::Moments kernel;
  double share;
  MomentFrame* frames;

  SPOOL_HD Value load(ReducePosition at) const {
    const double x = static_cast<const T*>(kernel.x)[ChannelLines{kernel.extents}.offset(at)];
    return {x * share, std::fabs(x)};
  }
  SPOOL_HD Value combine(Value a, Value b) const {
    return {a.half_mean + b.half_mean, a.largest > b.largest ? a.largest : b.largest};
  }
  SPOOL_HD void store(int64_t channel, Value total) const {
    const int exponent = std::ilogb(std::fmin(std::fmax(total.largest, 0x1p-1000), 0x1p1000));
    const double factor = std::ldexp(1.0, -exponent);
    frames[channel] = {factor, total.half_mean * factor * 2};
  }
};

/// The second pass sums the distances from the guess, and their squares.
template <class T>
struct MomentReducer {
  using Value = TwoSums;
  kernels::Moments kernel;
  const MomentFrame* frames;

  SPOOL_HD Value load(ReducePosition at) const {
    const double x = static_cast<const T*>(kernel.x)[ChannelLines{kernel.extents}.offset(at)];
    const double distance = x * frames[at.output].factor - frames[at.output].guess;
    return {distance, distance * distance};
  }
  SPOOL_HD Value combine(Value a, Value b) const {
    return {a.first + b.first, a.second + b.second};
  }
  SPOOL_HD void store(int64_t channel, Value sums) const {
    const ChannelLines lines{kernel.extents};
    const auto [factor, guess] = frames[channel];
    const double miss = lines.average(sums.first);
    const double excess = lines.average(sums.second) - miss * miss;
    const double variance = excess < 0 ? 0 : excess;
    static_cast<T*>(kernel.mean)[channel] =
        static_cast<T>((std::isfinite(miss) ? guess + miss : guess) / factor);
    static_cast<T*>(kernel.variance)[channel] = static_cast<T>(variance / factor / factor);
    static_cast<T*>(kernel.deviation)[channel] =
        static_cast<T>(std::hypot(std::sqrt(variance) / factor, std::sqrt(kernel.eps)));
  }
};

template <class T>
struct ChannelSetupBody {
  kernels::Normalize kernel;
  NormChannel<T>* channels;

  SPOOL_HD void operator()(int64_t channel) const {
    channels[channel] = NormChannel<T>::of(kernel, channel);
  }
};

SPOOL_HD int64_t channel_at(const kernels::AxisExtents& extents, int64_t offset) {
  return offset / extents.inner % extents.length;
}

template <class T>
struct NormalizeBody {
  kernels::Normalize kernel;
  const NormChannel<T>* channels;

  SPOOL_HD void operator()(int64_t offset) const {
    const T x = static_cast<const T*>(kernel.x)[offset];
    const int64_t gap = kernel.wider_channels ? kernel.wider_channels - kernel.extents.length : 0;
    static_cast<T*>(kernel.y)[offset + offset / kernel.extents.length * gap] =
        channels[channel_at(kernel.extents, offset)].output(x, kernel.relu);
  }
};

/// As a reducer it makes dscale, dbias and the slopes; as a map body after that, dx.
template <class T>
struct NormalizeGradBody {
  using Value = TwoSums;
  kernels::NormalizeGrad kernel;
  const NormChannel<T>* channels;
  StatisticSlopes<double>* slopes;

  SPOOL_HD T x_at(int64_t offset) const { return static_cast<const T*>(kernel.forward.x)[offset]; }

  SPOOL_HD T dy_at(int64_t offset, int64_t channel) const {
    return channels[channel].dy_before_relu(x_at(offset), static_cast<const T*>(kernel.dy)[offset],
                                            kernel.forward.relu);
  }

  SPOOL_HD Value load(ReducePosition at) const {
    const int64_t offset = ChannelLines{kernel.forward.extents}.offset(at);
    const double dy = dy_at(offset, at.output);
    return {dy, times_or_zero<double>(dy, channels[at.output].distance(x_at(offset)))};
  }

  SPOOL_HD Value combine(Value a, Value b) const {
    return {a.first + b.first, a.second + b.second};
  }

  SPOOL_HD void store(int64_t channel, Value sums) const {
    slopes[channel] =
        channels[channel].template finish_sums<double>(kernel, channel, sums.first, sums.second);
  }

  SPOOL_HD void operator()(int64_t offset) const {
    const int64_t channel = channel_at(kernel.forward.extents, offset);
    static_cast<T*>(kernel.dx)[offset] = channels[channel].input_grad(
        x_at(offset), dy_at(offset, channel),
        kernel.summed_over ? channels[channel].template given_slopes<double>(kernel, channel)
                           : slopes[channel]);
  }
};

/// Calls `use` with each channel's numbers, in the kernel's element type.
template <class Use>
void with_channels(const Executor& executor, const kernels::Normalize& kernel, const Use& use) {
  detail::visit_float(kernel.dtype, [&]<class T>(T) {
    const detail::Scratch<NormChannel<T>> channels(kernel.extents.length, executor.memory());
    executor.map(kernel.extents.length, ChannelSetupBody<T>{kernel, channels.data()});
    use(channels.data());
  });
}

/// Writes each blend as it judges it. The last step puts the old values back if any was unsound.
template <class T>
struct RunningMomentsReducer {
  using Value = int32_t;
  kernels::RunningMoments kernel;
  const kernels::IndexFault* fault;

  SPOOL_HD Value load(ReducePosition at) const {
    T blends[2];
    for (int moment = 0; moment < 2; ++moment) {
      blends[moment] =
          static_cast<T>(kernel.keep) * static_cast<const T*>(kernel.running[moment])[at.along] +
          static_cast<T>(kernel.weights[moment]) *
              static_cast<const T*>(kernel.batch[moment])[at.along];
    }
    for (int moment = 0; moment < 2; ++moment)
      static_cast<T*>(kernel.updated[moment])[at.along] = blends[moment];
    return !fault->op && std::isfinite(blends[0]) && std::isfinite(blends[1]);
  }

  SPOOL_HD Value combine(Value a, Value b) const { return a & b; }

  SPOOL_HD void store(int64_t /*output*/, Value sound) const {
    for (int moment = 0; moment < 2 && !sound; ++moment) {
      for (int64_t channel = 0; channel < kernel.channels; ++channel) {
        static_cast<T*>(kernel.updated[moment])[channel] =
            static_cast<const T*>(kernel.running[moment])[channel];
      }
    }
  }
};

}  // namespace

void run(const Executor& executor, const kernels::Moments& kernel) {
  const ChannelLines lines{kernel.extents};
  const detail::Scratch<MomentFrame> frames(kernel.extents.length, executor.memory());
  detail::visit_float(kernel.dtype, [&]<class T>(T) {
    executor.reduce(lines.to_reduce(),
                    MomentFrameReducer<T>{kernel, lines.average(0.5), frames.data()});
    executor.reduce(lines.to_reduce(), MomentReducer<T>{kernel, frames.data()});
  });
}

void run(const Executor& executor, const kernels::Normalize& kernel) {
  with_channels(executor, kernel, [&]<class T>(NormChannel<T>* channels) {
    executor.map(kernel.extents.count(), NormalizeBody<T>{kernel, channels});
  });
}

void run(const Executor& executor, const kernels::NormalizeGrad& kernel) {
  const kernels::AxisExtents& extents = kernel.forward.extents;
  const detail::Scratch<StatisticSlopes<double>> slopes(extents.length, executor.memory());
  with_channels(executor, kernel.forward, [&]<class T>(NormChannel<T>* channels) {
    const NormalizeGradBody<T> body{kernel, channels, slopes.data()};
    if (!kernel.summed_over) executor.reduce(ChannelLines{extents}.to_reduce(), body);
    if (kernel.dx) executor.map(extents.count(), body);
  });
}

void run(const Executor& executor, const kernels::RunningMoments& kernel) {
  detail::visit_float(kernel.dtype, [&]<class T>(T) {
    executor.reduce({1, kernel.channels, 1}, RunningMomentsReducer<T>{kernel, executor.fault()});
  });
}

}  // namespace spool::portable
