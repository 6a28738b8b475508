// The bf16 routines on AVX512-BF16.
#include "devices/cpu/gemm/bf16.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/gemm/avx512_bf16.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/gemm/bf16-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {
namespace {

#if HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX3
/// Highway has no target for these instructions, and their intrinsics do not inline into the code
/// of another.
struct Avx512Bf16 {
  using Words = Vector<float>;

  static HWY_INLINE Words add_products(Words sums, Words left, Words right) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums.raw) : "v"(left.raw), "v"(right.raw));
    return sums;
  }

  static HWY_INLINE Words round_in_order(Words first, Words second) {
    Words words;
    asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(words.raw) : "v"(first.raw), "v"(second.raw));
    return words;
  }

  static HWY_INLINE Words round_in_pairs(Words low, Words high) {
    const Tag<uint32_t> d;
    // Word i takes halves i and 16 + i.
    const auto lane = hn::Iota(d, 0);
    const auto sources = hn::Or(lane, hn::ShiftLeft<16>(hn::Iota(d, 16)));
    const auto halves = hn::BitCast(d, round_in_order(low, high));
    return hn::BitCast(Tag<float>(),
                       Vector<uint32_t>{_mm512_permutexvar_epi16(sources.raw, halves.raw)});
  }
};

const product::Bf16Kernels* avx512_bf16_kernels() {
  // A gain has been measured on AMD's CPUs alone; Intel's issue this instruction less often.
  static const product::Bf16Kernels kernels =
      bf16_kernels_of<Avx512Bf16>(__builtin_cpu_is("amd") ? 0.55 : 1, 0.45);
  return __builtin_cpu_supports("avx512bf16") ? &kernels : nullptr;
}
#else
const product::Bf16Kernels* avx512_bf16_kernels() { return nullptr; }
#endif

}  // namespace
}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(avx512_bf16_kernels);

const product::Bf16Kernels* product::bf16_kernels() {
  return bf16_kernels_for_test ? bf16_kernels_for_test
                               : HWY_DYNAMIC_DISPATCH(avx512_bf16_kernels)();
}

}  // namespace spool::cpu
#endif
