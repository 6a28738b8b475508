// The bf16 routines on AMX and AVX512-BF16, and the choice between them.
#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include "devices/cpu/bf16/instructions.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/bf16/instructions.cpp"
#include <hwy/foreach_target.h>

#include "devices/cpu/bf16/squares-inl.h"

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

/// GCC's intrinsics for these do not tell the optimiser that a load reads memory.
struct Amx {
  static HWY_INLINE void configure() {
    struct alignas(64) Configuration {
      uint8_t palette = 1;
      uint8_t reserved[15] = {};
      uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    };
    static constexpr Configuration squares;
    asm volatile("ldtilecfg %0" : : "m"(squares));
  }

  static HWY_INLINE void release() { asm volatile("tilerelease"); }

  template <int r>
  static HWY_INLINE void zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(r));
  }

  template <int r>
  static HWY_INLINE void load(const float* from, int64_t step) {
    asm volatile("tileloadd (%1,%2,4), %%tmm%c0" : : "i"(r), "r"(from), "r"(step) : "memory");
  }

  template <int r>
  static HWY_INLINE void stream(const float* from, int64_t step) {
    asm volatile("tileloaddt1 (%1,%2,4), %%tmm%c0" : : "i"(r), "r"(from), "r"(step) : "memory");
  }

  template <int r>
  static HWY_INLINE void store(float* to, int64_t step) {
    asm volatile("tilestored %%tmm%c0, (%1,%2,4)" : : "i"(r), "r"(to), "r"(step) : "memory");
  }

  template <int sums, int left, int right>
  static HWY_INLINE void add_products() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(sums), "i"(left), "i"(right));
  }
};

/// Linux grants the registers to a whole process, and only on request.
bool may_use_amx() {
  constexpr unsigned amx_bf16 = 1U << 22;
  constexpr int request_permission = 0x1023;
  constexpr int tile_data = 18;
  unsigned a = 0, b = 0, c = 0, d = 0;
  return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (d & amx_bf16) &&
         syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
}

const product::Bf16Kernels* native_bf16_kernels() {
  // A term costs 1/16 at AMX's peak. These have not been timed, so they are cautious.
  static constexpr product::Bf16Kernels amx = square_kernels_of<Amx, Avx512Bf16>({0.16, 1.7, 0.7});
  // A gain has been measured on AMD's CPUs alone; Intel's issue this instruction less often.
  static const product::Bf16Kernels avx512 =
      bf16_kernels_of<Avx512Bf16>({__builtin_cpu_is("amd") ? 0.55 : 1, 1.15, 0.45});
  static const product::Bf16Kernels* const best = !__builtin_cpu_supports("avx512bf16") ? nullptr
                                                  : may_use_amx()                       ? &amx
                                                                                        : &avx512;
  return best;
}
#else
const product::Bf16Kernels* native_bf16_kernels() { return nullptr; }
#endif

}  // namespace
}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::cpu {

HWY_EXPORT(native_bf16_kernels);

const product::Bf16Kernels* product::bf16_kernels() {
  return bf16_kernels_for_test ? bf16_kernels_for_test
                               : HWY_DYNAMIC_DISPATCH(native_bf16_kernels)();
}

}  // namespace spool::cpu
#endif
