// Compiles the routines of magnitudes.h for each instruction set.
#include "devices/cpu/winograd/magnitudes.h"

#include <bit>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/winograd/magnitudes.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {
namespace {

#if SPOOL_HAS_SIMD
float largest(const float* values, int64_t count) {
  // As integers, magnitudes keep their order, and NaN comes after infinity.
  const Tag<int32_t> integers;
  Vector<int32_t> most = hn::Zero(integers);
  for_each_vector<float>(count, [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
    most = hn::Max(most, hn::BitCast(integers, hn::Abs(lanes.load(Tag<float>(), values + i))));
  });
  return std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(integers, most)));
}

// By counting, which has no branch to mispredict. Ties leave gaps, which take the value before.
void sort(const float* values, float* sorted) {
  const Tag<float> d;
  std::fill_n(sorted, product::sample_count, 0.0F);
  for (int64_t i = 0; i < product::sample_count; ++i) {
    size_t rank = 0;
    SPOOL_UNROLL
    for (int64_t j = 0; j < product::sample_count; j += lane_count<float>) {
      rank += hn::CountTrue(d, hn::Lt(hn::LoadU(d, values + j), hn::Set(d, values[i])));
    }
    sorted[rank] = values[i];
  }
  for (int64_t i = 1; i < product::sample_count; ++i)
    sorted[i] = std::max(sorted[i], sorted[i - 1]);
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

void count_drowned(const product::SwungSums& sums, float* row_counts, float* column_counts) {
  const Tag<float> d;
  const product::SwungSums s = sums;
  const auto infinity = hn::Set(d, std::numeric_limits<float>::infinity());
  for (int64_t row = 0; row < s.rows; ++row) {
    int64_t count = 0;
    Vector<float> highest = hn::Zero(d);
    for_each_vector<float>(s.columns, [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
      const auto size = hn::Abs(lanes.load(d, s.values + row * s.row_step + i));
      auto level = hn::Mul(lanes.load(d, s.swings + row * s.columns + i),
                           hn::Set(d, product::drowning_share));
      level = hn::IfThenElse(hn::IsFinite(hn::Add(size, level)), level, infinity);
      const auto is_clear = hn::And(hn::Ge(size, level), hn::Lt(level, infinity));
      count += lane_count<float> - static_cast<int64_t>(hn::CountTrue(d, is_clear));
      highest = hn::Max(highest, hn::IfThenZeroElse(is_clear, level));
      const auto ones = hn::IfThenZeroElse(is_clear, hn::Set(d, 1));
      lanes.store(hn::Add(lanes.load(d, column_counts + i), ones), d, column_counts + i);
    });
    const bool is_harmless = hn::AllFalse(d, hn::Gt(highest, hn::Set(d, s.harmless_level)));
    row_counts[row] = static_cast<float>(is_harmless ? count : s.columns);
  }
}
#endif

const product::MagnitudeKernels* all_magnitude_kernels() {
#if SPOOL_HAS_SIMD
  static constexpr product::MagnitudeKernels kernels = {&largest, &sort, &is_blank, &add_swings,
                                                        &count_drowned};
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
