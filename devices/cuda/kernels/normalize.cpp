// Channels-last batch norm, fused with its relu both ways.
#include "devices/kernels/normalize.h"

#include <cmath>

#include "devices/cuda/kernels/dispatch.h"
#include "devices/cuda/kernels/pack.h"
#include "devices/portable/rules/normalize_rule.h"

namespace spool::cuda {
namespace {

using portable::ReducePosition;

SPOOL_HD Floats pack_at(const void* data, int64_t index) {
  return static_cast<const Floats*>(data)[index];
}

/// Two running sums for each of four channels.
struct ChannelSums {
  Pack<double> first;
  Pack<double> second;
};

struct SumsByChannel {
  using Value = ChannelSums;

  SPOOL_HD Value combine(const Value& a, const Value& b) const {
    return {a.first + b.first, a.second + b.second};
  }
};

/// One pass. Distances are taken from each channel's first value, so that their squares cancel by
/// no more than the number of rows, which double has the digits for.
struct PackedMomentReducer : SumsByChannel {
  kernels::Moments kernel;

  SPOOL_HD Floats origins(int64_t pack) const {
    Floats values = pack_at(kernel.x, pack);
    for (float& value : values.lane) value = value * 0 == 0 ? value : 0;
    return values;
  }

  template <class Use>
  SPOOL_HD void with_loader(int64_t pack, const Use& use) const {
    const Pack<double> origin = converted<double>(origins(pack));
    use([&](ReducePosition at) {
      const Floats x = pack_at(kernel.x, at.offset);
      Value sums;
      for (int k = 0; k < lanes; ++k) {
        const double distance = x.lane[k] - origin.lane[k];
        sums.first.lane[k] = distance;
        sums.second.lane[k] = distance * distance;
      }
      return sums;
    });
  }

  SPOOL_HD void store(int64_t pack, const Value& sums) const {
    const auto rows = static_cast<double>(kernel.extents.outer);
    Floats mean = origins(pack);
    Floats variance;
    Floats deviation;
    for (int k = 0; k < lanes; ++k) {
      const double shift = sums.first.lane[k] / rows;
      const double excess = sums.second.lane[k] / rows - shift * shift;
      const double spread = excess < 0 ? 0 : excess;
      mean.lane[k] = static_cast<float>(mean.lane[k] + shift);
      variance.lane[k] = static_cast<float>(spread);
      deviation.lane[k] = static_cast<float>(std::sqrt(spread + kernel.eps));
    }
    static_cast<Floats*>(kernel.mean)[pack] = mean;
    static_cast<Floats*>(kernel.variance)[pack] = variance;
    static_cast<Floats*>(kernel.deviation)[pack] = deviation;
  }
};

struct PackedChannels {
  portable::NormChannel<float> lane[lanes];

  SPOOL_HD PackedChannels(const kernels::Normalize& kernel, int64_t pack) {
    const Floats mean = pack_at(kernel.mean, pack);
    const Floats spread = pack_at(kernel.spread, pack);
    const Floats scale = pack_at(kernel.scale, pack);
    const Floats bias = pack_at(kernel.bias, pack);
    for (int k = 0; k < lanes; ++k) {
      lane[k] = portable::NormChannel<float>::of(kernel, mean.lane[k], spread.lane[k],
                                                 scale.lane[k], bias.lane[k]);
    }
  }

  /// Ordinary channels get a copy of `use` that is free of branches, so that its loads overlap.
  template <class Use>
  SPOOL_HD void specialize(const Use& use) const {
    PackedChannels plain = *this;
    bool ordinary = true;
    for (auto& channel : plain.lane) {
      ordinary &= channel.ordinary;
      channel.ordinary = true;
    }
    if (ordinary) {
      use(plain);
    } else {
      use(*this);
    }
  }
};

/// Gives each thread four channels of a few rows, over which it spreads the cost of their gains.
class RowShares {
 public:
  explicit RowShares(const kernels::AxisExtents& extents)
      : packs_(extents.length / lanes),
        count_(extents.count() / lanes),
        threads_(((extents.outer - 1) / rows_per_thread + 1) * packs_.value()) {}

  int64_t threads() const { return threads_; }

  SPOOL_HD int32_t pack_of(int64_t thread) const {
    auto index = static_cast<int32_t>(thread);
    return packs_.peel(index);
  }

  /// Writes `value_at(index)` to each of the thread's packs of `y`. All are read first, so that the
  /// loads overlap even though `y` may be an input.
  template <class Value>
  SPOOL_HD void write(int64_t thread, void* y, const Value& value_at) const {
    Floats values[rows_per_thread];
    for (int row = 0; row < rows_per_thread; ++row) {
      const int64_t index = thread + row * threads_;
      values[row] = value_at(index < count_ ? index : thread);
    }
    for (int row = 0; row < rows_per_thread; ++row) {
      const int64_t index = thread + row * threads_;
      if (index < count_) static_cast<Floats*>(y)[index] = values[row];
    }
  }

 private:
  static constexpr int rows_per_thread = 4;

  Divisor packs_;
  int64_t count_;
  int64_t threads_;
};

struct PackedNormalizeBody {
  kernels::Normalize kernel;
  RowShares shares;

  SPOOL_HD void operator()(int64_t thread) const {
    PackedChannels(kernel, shares.pack_of(thread)).specialize([&](const PackedChannels& channels) {
      shares.write(thread, kernel.y, [&](int64_t index) {
        Floats values = pack_at(kernel.x, index);
        for (int k = 0; k < lanes; ++k) {
          values.lane[k] = channels.lane[k].output(values.lane[k], kernel.relu);
        }
        return values;
      });
    });
  }
};

using PackedSlopes = Pack<portable::StatisticSlopes<float>>;

struct PackedNormalizeGradReducer : SumsByChannel {
  kernels::NormalizeGrad kernel;
  PackedSlopes* slopes;

  template <class Use>
  SPOOL_HD void with_loader(int64_t pack, const Use& use) const {
    PackedChannels(kernel.forward, pack).specialize([&](const PackedChannels& channels) {
      use([&](ReducePosition at) { return load(channels, at); });
    });
  }

  SPOOL_HD Value load(const PackedChannels& channels, ReducePosition at) const {
    const Floats x = pack_at(kernel.forward.x, at.offset);
    const Floats dy = pack_at(kernel.dy, at.offset);
    Value sums;
    for (int k = 0; k < lanes; ++k) {
      const auto& channel = channels.lane[k];
      const double passed = channel.dy_before_relu(x.lane[k], dy.lane[k], kernel.forward.relu);
      sums.first.lane[k] = passed;
      sums.second.lane[k] = portable::times_or_zero<double>(passed, channel.distance(x.lane[k]));
    }
    return sums;
  }

  SPOOL_HD void store(int64_t pack, const Value& sums) const {
    const PackedChannels channels(kernel.forward, pack);
    for (int k = 0; k < lanes; ++k) {
      slopes[pack].lane[k] = channels.lane[k].finish_sums<float>(
          kernel, pack * lanes + k, sums.first.lane[k], sums.second.lane[k]);
    }
  }
};

struct PackedNormalizeGradBody {
  kernels::NormalizeGrad kernel;
  RowShares shares;
  const PackedSlopes* slopes;

  SPOOL_HD void operator()(int64_t thread) const {
    const int32_t pack = shares.pack_of(thread);
    const PackedSlopes slope = slopes[pack];
    PackedChannels(kernel.forward, pack).specialize([&](const PackedChannels& channels) {
      shares.write(thread, kernel.dx, [&](int64_t index) {
        const Floats x = pack_at(kernel.forward.x, index);
        Floats values = pack_at(kernel.dy, index);
        for (int k = 0; k < lanes; ++k) {
          const auto& channel = channels.lane[k];
          const float dy = channel.dy_before_relu(x.lane[k], values.lane[k], kernel.forward.relu);
          values.lane[k] = channel.input_grad(x.lane[k], dy, slope.lane[k]);
        }
        return values;
      });
    });
  }
};

bool has_packed_channels(DType dtype, const kernels::AxisExtents& extents) {
  return dtype == DType::f32 && extents.inner == 1 && extents.length % lanes == 0 &&
         fits_32_bits(extents.count() / lanes);
}

bool has_packed_channels(const kernels::Normalize& kernel) {
  return has_packed_channels(kernel.dtype, kernel.extents) &&
         are_aligned(kernel.x, kernel.mean, kernel.spread, kernel.scale, kernel.bias, kernel.y);
}

kernels::AxisExtents rows_of_packs(const kernels::AxisExtents& extents) {
  return {1, extents.outer, extents.length / lanes};
}

}  // namespace

kernels::Path run_tuned(const Executor& executor, const kernels::Moments& kernel) {
  if (!has_packed_channels(kernel.dtype, kernel.extents) ||
      !are_aligned(kernel.x, kernel.mean, kernel.variance, kernel.deviation)) {
    return kernels::declined;
  }
  executor.reduce(rows_of_packs(kernel.extents), PackedMomentReducer{{}, kernel});
  return packed_path;
}

kernels::Path run_tuned(const Executor& executor, const kernels::Normalize& kernel) {
  if (!has_packed_channels(kernel)) return kernels::declined;
  const RowShares shares(kernel.extents);
  executor.map(shares.threads(), PackedNormalizeBody{kernel, shares});
  return packed_path;
}

kernels::Path run_tuned(const Executor& executor, const kernels::NormalizeGrad& kernel) {
  if (!has_packed_channels(kernel.forward) || !are_aligned(kernel.dy, kernel.dx)) {
    return kernels::declined;
  }
  const kernels::AxisExtents extents = rows_of_packs(kernel.forward.extents);
  const detail::Scratch<PackedSlopes> slopes(extents.inner, executor.memory());
  executor.reduce(extents, PackedNormalizeGradReducer{{}, kernel, slopes.data()});
  if (kernel.dx) {
    const RowShares shares(kernel.forward.extents);
    executor.map(shares.threads(), PackedNormalizeGradBody{kernel, shares, slopes.data()});
  }
  return packed_path;
}

}  // namespace spool::cuda
