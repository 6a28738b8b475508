// Compiles the routines of magnitudes.h for each instruction set.
#include "devices/cpu/winograd/magnitudes.h"

#include <bit>
#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/winograd/magnitudes.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {
namespace {

#if SPOOL_HAS_SIMD
HWY_INLINE float largest(const float* values, int64_t count) {
  // As integers, magnitudes keep their order, and NaN comes after infinity.
  const Tag<int32_t> integers;
  Vector<int32_t> most = hn::Zero(integers);
  for_each_vector<float>(count, [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
    most = hn::Max(most, hn::BitCast(integers, hn::Abs(lanes.load(Tag<float>(), values + i))));
  });
  return std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(integers, most)));
}

bool is_blank(const float* corner, product::Grid::Axis rows, product::Grid::Axis pixels,
              int64_t channels) {
  const Tag<float> d;
  if (pixels.step == channels) channels *= std::exchange(pixels.extent, 1);
  Vector<float> bits = hn::Zero(d);
  for (int64_t row = 0; row < rows.extent; ++row) {
    for (int64_t pixel = 0; pixel < pixels.extent; ++pixel) {
      const float* from = corner + row * rows.step + pixel * pixels.step;
      for_each_vector<float>(channels, [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
        bits = hn::Or(bits, lanes.load(d, from + i));
      });
    }
  }
  return hn::AllTrue(d, hn::Eq(bits, hn::Zero(d)));
}

HWY_INLINE bool reaches(const float* values, int64_t count, Vector<float> level) {
  const Tag<float> d;
  const auto any_reaches = [&](Vector<float> v) SPOOL_SIMD_LAMBDA {
    return !hn::AllFalse(d, hn::Ge(hn::Abs(v), level));
  };
  for (; HWY_LIKELY(count >= lane_count<float>);
       count -= lane_count<float>, values += lane_count<float>) {
    if (HWY_LIKELY(any_reaches(hn::LoadU(d, values)))) return true;
  }
  return any_reaches(load_first(d, values, count));
}

template <bool moves>
HWY_INLINE int64_t screen_pixels(const product::FinishedTiles& tiles, int16_t* drowned) {
  const Tag<float> d;
  const product::FinishedTiles t = tiles;
  const int64_t width = product::round_up(t.channels, lane_count<float>);
  int64_t count = 0;
  const float* swings = t.swings;
  for (int64_t first = 0; first < t.pixels; first += t.tile_pixels, swings += width) {
    const float swing = largest(swings, width);
    const auto level = hn::Set(d, std::isfinite(swing) ? swing * product::drowning_share : NAN);
    const int64_t end = std::min(first + t.tile_pixels, t.pixels);
    for (int64_t row = 0; row < t.rows; ++row) {
      const float* from = t.values.data + row * t.values.row_step + first * t.values.pixel_step;
      for (int64_t pixel = first; pixel < end; ++pixel, from += t.values.pixel_step) {
        if (HWY_UNLIKELY(!reaches(from, t.channels, level))) {
          drowned[count++] = static_cast<int16_t>(row * t.pixels + pixel);
        } else if constexpr (moves) {
          float* to = t.to.data + row * t.to.row_step + pixel * t.to.pixel_step;
          for_each_vector<float>(t.channels, [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
            Vector<float> v = hn::LoadU(d, from + i);
            if (t.epilogue.bias) v = hn::Add(v, lanes.load(d, t.epilogue.bias + i));
            if (t.epilogue.accumulate) v = hn::Add(v, lanes.load(d, to + i));
            lanes.store(t.epilogue.relu ? relu(v) : v, d, to + i);
          });
        }
      }
    }
  }
  return count;
}

int64_t store_clear_pixels(const product::FinishedTiles& tiles, int16_t* drowned) {
  return tiles.values.data == tiles.to.data ? screen_pixels<false>(tiles, drowned)
                                            : screen_pixels<true>(tiles, drowned);
}

void add_swings(float* from, int64_t count, float* to) {
  const Tag<float> d;
  const auto tiny = hn::Set(d, std::numeric_limits<float>::min());
  for_each_vector<float>(count, [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
    // a + b - ab / (a + b) is a little more than the root, and has no square to overflow.
    const Vector<float> a = lanes.load(d, to + i);
    const Vector<float> b = lanes.load(d, from + i);
    const Vector<float> sum = hn::Add(a, b);
    lanes.store(hn::NegMulAdd(a, hn::Div(b, hn::Add(sum, tiny)), sum), d, to + i);
    lanes.store(hn::Zero(d), d, from + i);
  });
}

product::Drowned count_drowned(const float* values, const float* swings, int64_t columns,
                               float* column_counts) {
  const Tag<float> d;
  Vector<float> counts = hn::Zero(d);
  Vector<float> highest = hn::Zero(d);
  for_each_vector<float>(columns, [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
    const auto infinity = hn::Set(d, std::numeric_limits<float>::infinity());
    const auto size = hn::Abs(lanes.load(d, values + i));
    auto level = hn::Mul(lanes.load(d, swings + i), hn::Set(d, product::drowning_share));
    level = hn::IfThenElse(hn::IsFinite(hn::Add(size, level)), level, infinity);
    const auto is_clear = hn::And(hn::Ge(size, level), hn::Lt(level, infinity));
    const auto ones = hn::IfThenZeroElse(is_clear, hn::Set(d, 1));
    counts = hn::Add(counts, ones);
    highest = hn::Max(highest, hn::IfThenZeroElse(is_clear, level));
    lanes.store(hn::Add(lanes.load(d, column_counts + i), ones), d, column_counts + i);
  });
  return {hn::GetLane(hn::SumOfLanes(d, counts)), hn::GetLane(hn::MaxOfLanes(d, highest))};
}
#endif

const product::MagnitudeKernels* all_magnitude_kernels() {
#if SPOOL_HAS_SIMD
  static constexpr product::MagnitudeKernels kernels = {&largest, &is_blank, &store_clear_pixels,
                                                        &add_swings, &count_drowned};
  return &kernels;
#else
  return nullptr;
#endif
}

}  // namespace
}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(all_magnitude_kernels);

const product::MagnitudeKernels& product::magnitude_kernels() {
  return *HWY_DYNAMIC_DISPATCH(all_magnitude_kernels)();
}

}  // namespace spool::cpu
#endif
