// Convolutions with one input and one output in each group, four channels to a thread.
#include "devices/cuda/kernels/dispatch.h"
#include "devices/cuda/kernels/product/product_output.h"

namespace spool::cuda {
namespace {

SPOOL_HD Floats gather(const GatheredMatrix& matrix, PaddedPlace place) {
  return matrix.has(place) ? *reinterpret_cast<const Floats*>(matrix.data + place.offset)
                           : Floats{};
}

SPOOL_HD Floats multiply_add(Floats a, Floats b, Floats sums) {
  for (int k = 0; k < lanes; ++k) sums.lane[k] = std::fma(a.lane[k], b.lane[k], sums.lane[k]);
  return sums;
}

/// The forward pass, or the input's gradient. A thread's pixels share each weight that it loads.
struct DepthwiseBody {
  static constexpr int pixels = 4;

  GatheredMatrix images;
  StridedMatrix filter;
  ProductOutput<lanes> output;
  Divisor packs;

  SPOOL_HD void operator()(int64_t thread) const {
    auto strip = static_cast<int32_t>(thread);
    const int32_t channel = packs.peel(strip) * lanes;
    const bool is_forward = output.exact.kernel.pass == kernels::ConvPass::forward;
    PaddedPlace places[pixels];
    Floats sums[pixels]{};
    for (int i = 0; i < pixels; ++i)
      places[i] = images.place<false>(images.index, strip * pixels + i);
    SPOOL_UNROLL(3)
    for (int32_t term = channel; term < images.term.count; term += packs.value() * lanes) {
      const PaddedPlace tap = images.term.at(term);
      const Floats weights = *reinterpret_cast<const Floats*>(
          filter.data + (is_forward ? term : filter.term.at(term)));
      for (int i = 0; i < pixels; ++i)
        sums[i] = multiply_add(gather(images, places[i] + tap), weights, sums[i]);
    }
    SPOOL_UNROLL_ALL
    for (int i = 0; i < pixels; ++i) {
      if (strip * pixels + i < images.index.count)
        output.finish(strip * pixels + i, channel, sums[i]);
    }
  }
};

/// Reduces [strips of taps, pixels, packs]. A strip's taps share each load of dy.
struct DepthwiseFilterReducer {
  static constexpr int taps = 3;
  using Value = std::array<Floats, taps>;

  GatheredMatrix x;
  const Floats* dy;
  ProductOutput<lanes> output;
  Divisor packs;

  template <class Use>
  SPOOL_HD void with_loader(int64_t index, const Use& use) const {
    auto strip = static_cast<int32_t>(index);
    const int32_t pack = packs.peel(strip);
    PaddedPlace places[taps];
    for (int i = 0; i < taps; ++i) {
      places[i] = x.place<false>(x.index, ((strip * taps + i) * packs.value() + pack) * lanes);
    }
    use([&](portable::ReducePosition at) {
      const auto pixel = static_cast<int32_t>(at.along);
      const PaddedPlace window = x.term.at(pixel);
      const Floats slopes = dy[pixel * packs.value() + pack];
      Value terms;
      for (int i = 0; i < taps; ++i)
        terms[i] = multiply_add(gather(x, window + places[i]), slopes, {});
      return terms;
    });
  }

  SPOOL_HD Value combine(Value a, const Value& b) const {
    for (int i = 0; i < taps; ++i) a[i] = a[i] + b[i];
    return a;
  }

  SPOOL_HD void store(int64_t index, const Value& sums) const {
    auto strip = static_cast<int32_t>(index);
    const int32_t channel = packs.peel(strip) * lanes;
    for (int i = 0; i < taps; ++i) {
      const int32_t tap = strip * taps + i;
      if (tap * packs.value() * lanes < x.index.count) output.finish(tap, channel, sums[i]);
    }
  }
};

}  // namespace

kernels::Path run_depthwise(const Executor& executor, const kernels::Conv& kernel) {
  const int64_t channels = kernel.groups;
  if (kernel.in_channels != channels || kernel.out_channels != channels || channels % lanes != 0 ||
      !are_aligned(kernel.a, kernel.b, kernel.result, kernel.bias)) {
    return kernels::declined;
  }
  const Divisor packs(channels / lanes);
  for_each_product(kernel, [&](const ConvMatrices& matrices) {
    const auto& [left, right, rows] = matrices;
    const ProductOutput<lanes> output(kernel, matrices);
    if (kernel.pass == kernels::ConvPass::filter_grad) {
      executor.reduce(
          {divide_up(kernel.window.taps(), DepthwiseFilterReducer::taps), left.term.count,
           packs.value()},
          DepthwiseFilterReducer{left, static_cast<const Floats*>(kernel.b), output, packs});
    } else {
      executor.map(divide_up(rows.count, DepthwiseBody::pixels) * packs.value(),
                   DepthwiseBody{left, right, output, packs});
    }
  });
  return "depthwise";
}

}  // namespace spool::cuda
