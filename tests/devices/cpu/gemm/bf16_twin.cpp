#include "tests/devices/cpu/gemm/bf16_twin.h"

#include <cmath>

#include "autograd/op/thread_state.h"
#include "core/elements.h"
#include "tests/devices/cpu/product_cases.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tests/devices/cpu/gemm/bf16_twin.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/gemm/bf16-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {
namespace {

#if SPOOL_HAS_SIMD
/// VDPBF16PS and VCVTNE2PS2BF16. Both take subnormal numbers for zero.
struct ScalarTwin {
  using Words = Vector<float>;
  static constexpr int64_t lanes = lane_count<float>;

  static float flushed(float x) { return std::fabs(x) < 0x1p-126F ? x * 0 : x; }

  static float widened(uint16_t half) {
    return flushed(detail::same_bits<float>(uint32_t{half} << 16));
  }

  static HWY_NOINLINE Words add_products(Words sums, Words left, Words right) {
    float totals[lanes];
    uint16_t a[2 * lanes];
    uint16_t b[2 * lanes];
    hn::StoreU(sums, Tag<float>(), totals);
    hn::StoreU(hn::BitCast(Tag<uint16_t>(), left), Tag<uint16_t>(), a);
    hn::StoreU(hn::BitCast(Tag<uint16_t>(), right), Tag<uint16_t>(), b);
    for (int64_t i = 2 * lanes - 1; i >= 0; --i) {
      totals[i / 2] = flushed(std::fma(widened(a[i]), widened(b[i]), flushed(totals[i / 2])));
    }
    return hn::LoadU(Tag<float>(), totals);
  }

  /// Lane i of `first` goes to half `i * step`, and that of `second` comes `gap` halves later.
  static Words round(Words first, Words second, int64_t step, int64_t gap) {
    float values[2 * lanes];
    uint16_t halves[2 * lanes];
    hn::StoreU(first, Tag<float>(), values);
    hn::StoreU(second, Tag<float>(), values + lanes);
    for (int64_t i = 0; i < 2 * lanes; ++i) {
      halves[i % lanes * step + i / lanes * gap] = detail::BFloat16::from(flushed(values[i])).bits;
    }
    return hn::BitCast(Tag<float>(), hn::LoadU(Tag<uint16_t>(), halves));
  }

  static Words round_in_order(Words first, Words second) { return round(first, second, 1, lanes); }
  static Words round_in_pairs(Words low, Words high) { return round(low, high, 2, 1); }
};

product::Bf16Kernels twin_kernels() { return bf16_kernels_of<ScalarTwin>(0, 0); }
#else
product::Bf16Kernels twin_kernels() { return {}; }
#endif

}  // namespace
}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {
namespace {

HWY_EXPORT(twin_kernels);

product::Bf16Kernels twin_of_target() { return HWY_DYNAMIC_DISPATCH(twin_kernels)(); }

}  // namespace
}  // namespace spool::cpu

void spool::testing::for_each_bf16_kernel(Action action) {
  const auto run_with = [&](const std::string& name, cpu::product::Bf16Kernels kernels) {
    INFO("bf16 on ", name);
    kernels.term_cost = kernels.rounding_cost = 0;
    const detail::ScopedValue<const cpu::product::Bf16Kernels*> chosen(
        cpu::product::bf16_kernels_for_test, &kernels);
    action();
  };
  for_each_vector_target([&] { run_with("the twin", cpu::twin_of_target()); });
  if (const auto* real = cpu::product::bf16_kernels()) run_with("the real instructions", *real);
}
#endif
