// The routines of instructions.h, for `Instructions` that work on words as AVX512-BF16's do:
//   add_products(sums, left, right)  adds the products of both halves of each word
//   round_in_order(first, second)    rounds two vectors into the halves of one
//   round_in_pairs(low, high)        the same, but a word takes one lane of each
// No guard: a source includes this once for each instruction set.

#include "devices/cpu/bf16/instructions.h"
#include "devices/cpu/gemm/tile-inl.h"

#if SPOOL_HAS_SIMD
HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

template <class Instructions>
void round_along(const float* data, const int64_t* offsets, int64_t count, int64_t length,
                 uint16_t* to, int64_t step) {
  constexpr int64_t lanes = lane_count<float>;
  const Tag<float> d;
  const Tag<uint16_t> halves;
  for (int64_t row = 0; row < count; ++row, to += step) {
    const float* from = data + offsets[row];
    const auto rounded = [](Vector<float> first, Vector<float> second) SPOOL_SIMD_LAMBDA {
      return hn::BitCast(Tag<uint16_t>(), Instructions::round_in_order(first, second));
    };
    int64_t i = 0;
    for (; i + 2 * lanes <= length; i += 2 * lanes) {
      hn::StoreU(rounded(hn::LoadU(d, from + i), hn::LoadU(d, from + i + lanes)), halves, to + i);
    }
    if (i == length) continue;
    const int64_t first = std::min(lanes, length - i);
    store_first(rounded(load_first(d, from + i, first),
                        load_first(d, from + i + first, length - i - first)),
                halves, to + i, length - i);
  }
}

template <class Instructions>
void round_across(const float* data, const int64_t* offsets, int64_t count, int64_t length,
                  const product::Panels<float>& panels) {
  const Tag<float> d;
  const product::Panels<float> to = panels;
  for (int64_t row = 0; row < count; row += 2) {
    const float* low = data + offsets[row];
    const float* high = row + 1 < count ? data + offsets[row + 1] : nullptr;
    float* panel = to.data + row / 2 * to.row_step;
    for (int64_t column = 0; column < length; column += to.width, panel += to.panel_step) {
      for_each_vector<float>(
          std::min(to.width, length - column), [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
            const Vector<float> second = high ? lanes.load(d, high + column + i) : hn::Zero(d);
            lanes.store(Instructions::round_in_pairs(lanes.load(d, low + column + i), second), d,
                        panel + i);
          });
    }
  }
}

template <class Instructions>
constexpr product::Bf16Kernels bf16_kernels_of(product::Bf16Costs costs) {
  return {costs, false, &multiply_block<float, Instructions>, &round_along<Instructions>,
          &round_across<Instructions>};
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
