#include "tests/devices/cpu/bf16/bf16_twin.h"

#include <cmath>
#include <optional>

#include "autograd/op/thread_state.h"
#include "core/elements.h"
#include "tests/devices/cpu/product_cases.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tests/devices/cpu/bf16/bf16_twin.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/bf16/squares-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {
namespace {

#if SPOOL_HAS_SIMD
/// All the instructions take subnormal numbers for zero.
HWY_INLINE float flushed(float x) { return std::fabs(x) < 0x1p-126F ? x * 0 : x; }

float widened(uint16_t half) { return flushed(detail::same_bits<float>(uint32_t{half} << 16)); }

/// VDPBF16PS and VCVTNE2PS2BF16.
struct VectorsTwin {
  using Words = Vector<float>;
  static constexpr int64_t lanes = lane_count<float>;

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

/// AMX, as Intel's manual defines it. Using a register that is not configured throws.
struct SquaresTwin {
  static constexpr int side = product::square_side;
  struct Registers {
    float square[8][side][side];
  };
  static inline thread_local std::optional<Registers> registers;

  static auto& square(int r) { return registers.value().square[r]; }

  static void configure() { registers.emplace(); }
  static void release() { registers.reset(); }

  template <int r>
  static void zero() {
    std::memset(square(r), 0, sizeof(square(r)));
  }

  template <int r>
  static void load(const float* from, int64_t step) {
    for (int i = 0; i < side; ++i) std::memcpy(square(r)[i], from + i * step, side * sizeof(float));
  }

  template <int r>
  static void stream(const float* from, int64_t step) {
    load<r>(from, step);
  }

  template <int r>
  static void store(float* to, int64_t step) {
    for (int i = 0; i < side; ++i) std::memcpy(to + i * step, square(r)[i], side * sizeof(float));
  }

  /// The low halves and the high ones have sums of their own until the end.
  template <int sums, int left, int right>
  static void add_products() {
    static_assert(sums != left && sums != right && left != right);
    float a[side][2 * side];
    float b[side][2 * side];
    widen(left, a);
    widen(right, b);
    for (int i = 0; i < side; ++i) {
      float* const row = square(sums)[i];
      for (int j = 0; j < side; ++j) {
        float halves[2] = {};
        for (int k = 0; k < 2 * side; ++k) {
          float& sum = halves[k % 2];
          sum = flushed(std::fma(a[i][k], b[k / 2][2 * j + k % 2], sum));
        }
        row[j] = flushed(flushed(row[j]) + flushed(halves[0] + halves[1]));
      }
    }
  }

  static void widen(int r, float (&to)[side][2 * side]) {
    uint16_t halves[side][2 * side];
    std::memcpy(halves, square(r), sizeof(halves));
    for (int i = 0; i < side; ++i) {
      for (int k = 0; k < 2 * side; ++k) to[i][k] = widened(halves[i][k]);
    }
  }
};

std::array<product::Bf16Kernels, 2> twin_kernels() {
  return {bf16_kernels_of<VectorsTwin>({}), square_kernels_of<SquaresTwin, VectorsTwin>({})};
}
#else
std::array<product::Bf16Kernels, 2> twin_kernels() { return {}; }
#endif

}  // namespace
}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {
namespace {

HWY_EXPORT(twin_kernels);

auto twins_of_target() { return HWY_DYNAMIC_DISPATCH(twin_kernels)(); }

}  // namespace
}  // namespace spool::cpu

void spool::testing::for_each_bf16_kernel(Action action) {
  const auto run_with = [&](const std::string& name, cpu::product::Bf16Kernels kernels) {
    INFO("bf16 on ", name);
    kernels.costs = {};
    const detail::ScopedValue<const cpu::product::Bf16Kernels*> chosen(
        cpu::product::bf16_kernels_for_test, &kernels);
    action();
  };
  for_each_vector_target([&] {
    const auto [vectors, squares] = cpu::twins_of_target();
    run_with("AVX512-BF16's twin", vectors);
    run_with("AMX's twin", squares);
  });
  if (const auto* real = cpu::product::bf16_kernels()) run_with("the real instructions", *real);
}
#endif
