#include <spool/math.h>

#include "core/elements.h"
#include "tests/devices/cpu/product_cases.h"
#include "tests/support/kernel_choice.h"

namespace spool::testing {

TEST_CASE("vectorised casts to and from bf16 and f16 have the portable kernel's bits") {
  // Every upper half, with lower ones at and beside both types' ties.
  std::vector<float> values = {1, 2, 3};
  for (uint32_t high = 0; high <= 0xFFFF; ++high) {
    for (const uint32_t low : {0x0, 0xFFF, 0x1000, 0x1001, 0x3000, 0x4000, 0x6000, 0x7FFF, 0x8000,
                               0x8001, 0xA000, 0xC000, 0xE000, 0xF000}) {
      values.push_back(detail::same_bits<float>(high << 16 | low));
    }
  }
  const auto checked_cast = [](const Tensor& x, DType dtype) {
    Tensor expected;
    with_portable_kernels([&] { expected = cast(x, dtype); });
    for_each_vector_target([&] {
      CHECK(paths_taken([&] { CHECK(has_same_bits(cast(x, dtype), expected)); }) == "simd");
    });
    return expected;
  };
  const Tensor x = tensor(values);
  for (const DType dtype : {DType::bf16, DType::f16})
    checked_cast(checked_cast(x, dtype), DType::f32);
}

}  // namespace spool::testing
